"""PyAV's video frames, read where they lie. PyAV itself is never imported."""

from typing import Any

from onnxruntime_ep_berth._berth import Image, planes_to_tensor

# FFmpeg's names and numbers, and ours.
_FORMATS = {
    "nv12": "nv12",
    "nv21": "nv21",
    "p010le": "p010",
    "yuv420p": "i420",
    "yuv422p": "i422",
    "yuv444p": "i444",
    "yuvj420p": "i420",
    "yuvj422p": "i422",
    "yuvj444p": "i444",
    "yuv420p10le": "i010",
    "yuyv422": "yuyv",
    "uyvy422": "uyvy",
    "rgb24": "rgb8",
    "bgr24": "bgr8",
    "rgba": "rgba8",
    "bgra": "bgra8",
    "rgb0": "rgba8",
    "bgr0": "bgra8",
    "rgba64le": "rgba16",
    "gray": "r8",
    "gray16le": "r16",
}
_MATRICES = {1: "bt709", 2: "auto", 5: "bt601", 6: "bt601", 9: "bt2020"}
_SITINGS = {1: "left", 2: "center", 3: "top-left", 4: "top", 5: "bottom-left", 6: "bottom"}
_FULL_RANGE = 2


def describe(frame: Any) -> tuple[str, dict[str, str]]:
    """A frame's format, and the settings that its colours need."""
    if not hasattr(frame, "colorspace"):
        raise TypeError(f"expected a berth.Image or an av.VideoFrame, not {type(frame).__name__}")
    name = frame.format.name
    advice = 'call frame.reformat(format="rgb24") first'
    if name not in _FORMATS:
        raise NotImplementedError(f"Berth does not read the format {name}: {advice}")
    if any(plane.line_size < 0 for plane in frame.planes):
        raise NotImplementedError("the frame's rows run from the bottom up")
    if frame.format.is_rgb or name.startswith("gray"):
        return _FORMATS[name], {}
    if frame.colorspace not in _MATRICES:
        raise NotImplementedError(f"Berth lacks FFmpeg's colorspace {frame.colorspace}: {advice}")
    is_jpeg = name.startswith("yuvj")
    return _FORMATS[name], {
        "matrix": _MATRICES[frame.colorspace],
        "range": "full" if is_jpeg or frame.color_range == _FULL_RANGE else "limited",
        # Older versions of PyAV do not tell.
        "siting": _SITINGS.get(
            getattr(frame, "chroma_location", 0), "center" if is_jpeg else "left"
        ),
    }


def to_tensor(frame: Any, tensor: Any, **options: Any) -> Any:
    """As Image.to_tensor, for an av.VideoFrame too, whose colours are the options' defaults."""
    if isinstance(frame, Image):
        return frame.to_tensor(tensor, **options)
    name, colors = describe(frame)
    planes = tuple((plane, plane.line_size) for plane in frame.planes)
    return planes_to_tensor(name, frame.width, frame.height, planes, tensor, **colors | options)
