"""What an account counts: a resource, a pool, CPU or memory, or one user's part of some chips.

A resource has a `/` in its name, and a pool has none. A user's key is `RESOURCE@USER` or
`POOL@USER`.
"""

from npu_core.shapes import HOST_RESOURCES

USERS = "users"  # beside CPU and memory, among what is counted only if some queue limits it


def of_user(key: str, user: str) -> str:
    return f"{key}@{user}"


def split(key: str) -> tuple[str, str]:
    """The key without its user, and the user if it has one."""
    base, _, user = key.partition("@")
    return base, user


def is_resource(key: str) -> bool:
    return "/" in key and "@" not in key


def is_pool(key: str) -> bool:
    return is_of_chips(key) and "/" not in key


def is_of_chips(key: str) -> bool:
    """Whether it is a resource or a pool."""
    return bool(key) and "@" not in key and key not in HOST_RESOURCES
