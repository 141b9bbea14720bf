"""The API server's three kinds of patch. None changes the object that it is given."""

import copy


class Refused(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


def dig(item, *path):
    for key in path:
        item = item.get(key) if isinstance(item, dict) else None
    return item


def merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    new = dict(old) if isinstance(old, dict) else {}
    for key, value in patch.items():
        if value is None:
            new.pop(key, None)
        else:
            new[key] = merged(new.get(key), value)
    return new


def strategically_merged(old, patch):
    """As `merged`, but conditions merge by type, and finalizers can be removed by name."""
    meta = dict(patch.get("metadata", {}))
    if removed := meta.pop("$deleteFromPrimitiveList/finalizers", None):
        kept = [name for name in old["metadata"].get("finalizers", ()) if name not in removed]
        meta["finalizers"] = kept or None
    patch = patch | {"metadata": meta}
    if given := dig(patch, "status", "conditions"):
        by_type = {c["type"]: c for c in (*(dig(old, "status", "conditions") or ()), *given)}
        patch["status"] = patch["status"] | {"conditions": list(by_type.values())}
    return merged(old, patch)


def json_patched(old, steps):
    new = copy.deepcopy(old)
    for step in steps:
        *path, key = (part.replace("~1", "/") for part in step["path"].split("/")[1:])
        parent = dig(new, *path)
        if parent is None or (step["op"] == "test" and parent.get(key) != step["value"]):
            raise Refused(422, f"the patch does not apply at {step['path']}")
        if step["op"] == "add":
            parent[key] = step["value"]
        elif step["op"] == "remove":
            del parent[key]
    return new
