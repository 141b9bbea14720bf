# From the repository's root:
#   docker buildx build --platform linux/arm64,linux/amd64 -f deploy/Dockerfile -t IMAGE --push .
ARG PYTHON_IMAGE=python:3.12-slim

# Our wheel is pure Python, so it is built once, without emulation.
FROM --platform=$BUILDPLATFORM ${PYTHON_IMAGE} AS wheel
ARG PIP_INDEX_URL
COPY . /src
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheels /src

FROM ${PYTHON_IMAGE}
ARG PIP_INDEX_URL
RUN --mount=from=wheel,source=/wheels,target=/wheels \
    pip install --no-cache-dir --root-user-action=ignore /wheels/*.whl
# kopf asks for the user's name, which fails for an id that /etc/passwd lacks.
ENV USER=npusched PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
USER 65532:65532
ENTRYPOINT ["npusched"]
