"""The node annotation `baseDeviceInfos`, in which the device plugin describes each chip."""

from typing import Any

from pydantic import BaseModel, Field, TypeAdapter

from npu_cluster.decode.annotations import MAX_CHIP_ID, read_chips

DEVICE_INFOS = "baseDeviceInfos"


class DeviceInfo(BaseModel):
    logical_id: int | None = Field(None, alias="DeviceID", ge=0, le=MAX_CHIP_ID)
    address: str = Field("", alias="IP")
    super_device_id: int = Field(0, alias="SuperDeviceID")
    levels: Any = Field(None, alias="levelList")  # network addresses, for rank table 2.0


_INFOS = TypeAdapter(dict[str, DeviceInfo])


def read_device_infos(text: str) -> dict[int, DeviceInfo]:
    """By physical id. Empty if the text is unreadable."""
    try:
        infos = _INFOS.validate_json(text)
        return {
            read_chips(name).bit_length() - 1: info
            for name, info in infos.items()
            if name.strip(" ,")
        }
    except ValueError:
        return {}
