# From the repository's root, with Docker or buildah:
#   docker buildx build --platform linux/arm64,linux/amd64 -f deploy/Dockerfile -t IMAGE --push .
# Any base will do that has python3, 3.11 or later, with its venv module.
ARG PYTHON_IMAGE=python:3.12-slim

FROM ${PYTHON_IMAGE} AS build
ARG PIP_INDEX_URL
RUN python3 -m venv /opt/pip && python3 -m venv --without-pip /opt/npusched
ENV INSTALL="/opt/pip/bin/pip --python /opt/npusched/bin/python install --no-cache-dir --no-deps"
# The lock file is complete, and leaves out the sandbox's installer.
COPY deploy/requirements.lock /
RUN $INSTALL --requirement /requirements.lock
COPY . /src
RUN $INSTALL /src

FROM ${PYTHON_IMAGE}
COPY --from=build /opt/npusched /opt/npusched
# kopf asks for the user's name, which fails for an id that /etc/passwd lacks.
ENV PATH=/opt/npusched/bin:/usr/local/bin:/usr/bin:/bin USER=npusched \
    PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
USER 65532:65532
ENTRYPOINT ["npusched"]
