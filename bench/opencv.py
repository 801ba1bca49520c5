"""OpenCV's routes between frames and tensors, with every buffer made ahead."""

import cv2
import numpy as np

from devkit import Array

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# BT.601 in limited range, the only colours that OpenCV's NV12 conversion knows.
_FACTORS = np.array([[1.164, 0, 1.596], [1.164, -0.392, -0.813], [1.164, 2.017, 0]])
TO_RGB = np.column_stack([_FACTORS, -_FACTORS @ (16, 128, 128)]).astype(np.float32)
# x, y, width and height.
Box = tuple[int, int, int, int]


def _normalise(rgb: Array, planes: list[Array], picture: Array) -> None:
    cv2.split(rgb, planes)
    for plane, mean, std, out in zip(planes, MEAN, STD, picture, strict=True):
        cv2.addWeighted(plane, 1 / 255 / std, plane, 0, -mean / std, out, cv2.CV_32F)


class Routes:
    """From an NV12 frame to a normalised tensor."""

    def __init__(self, width: int, height: int, side: int) -> None:
        self.height, self.size = height, (side, side)
        self.tensor = np.empty((1, 3, side, side), np.float32)
        self.whole = np.empty((height, width, 3), np.uint8)
        self.planes = [np.empty((side, side), np.uint8) for _ in range(3)]
        self.chroma = np.empty((side, side, 2), np.uint8)
        self.half_chroma = np.empty((side // 2, side // 2, 2), np.uint8)
        self.yuv, self.rgb = (np.empty((side, side, 3), np.uint8) for _ in range(2))

    def _normalise(self) -> Array:
        _normalise(self.rgb, self.planes, self.tensor[0])
        return self.tensor

    def _resize_planes(self, frame: Array, chroma: Array) -> None:
        cv2.resize(frame[: self.height], self.size, self.planes[0])
        cv2.resize(frame[self.height :].reshape(self.height // 2, -1, 2), chroma.shape[:2], chroma)

    def colour_first(self, frame: Array) -> Array:
        """What most programs do."""
        cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12, self.whole)
        cv2.resize(self.whole, self.size, self.rgb)
        return self._normalise()

    def resize_first(self, frame: Array) -> Array:
        """Berth's own arithmetic, in 8 bits."""
        self._resize_planes(frame, self.chroma)
        cv2.split(self.chroma, self.planes[1:])
        cv2.merge(self.planes, self.yuv)
        cv2.transform(self.yuv, TO_RGB, self.rgb)
        return self._normalise()

    def half_the_chroma(self, frame: Array) -> Array:
        """Not the same result: four pixels of the tensor share a colour."""
        self._resize_planes(frame, self.half_chroma)
        cv2.cvtColorTwoPlane(self.planes[0], self.half_chroma, cv2.COLOR_YUV2RGB_NV12, self.rgb)
        return self._normalise()


class Crops:
    """Routes from boxes of a frame to a batch. Each box lies inside, with even edges."""

    def __init__(self, width: int, height: int, boxes: list[Box], size: tuple[int, int]) -> None:
        self.height, self.boxes, self.size = height, boxes, size
        self.batch = np.empty((len(boxes), 3, *size[::-1]), np.float32)
        self.whole = np.empty((height, width, 3), np.uint8)
        self.parts = [np.empty((h, w, 3), np.uint8) for _, _, w, h in boxes]
        self.rgb = np.empty((*size[::-1], 3), np.uint8)
        self.planes = [np.empty(size[::-1], np.uint8) for _ in range(3)]

    def _put(self, part: Array, out: Array) -> None:
        cv2.resize(part, self.size, self.rgb)
        _normalise(self.rgb, self.planes, out)

    def from_rgb(self, frame: Array) -> Array:
        for (x, y, w, h), out in zip(self.boxes, self.batch, strict=True):
            self._put(frame[y : y + h, x : x + w], out)
        return self.batch

    def colour_the_frame(self, frame: Array) -> Array:
        return self.from_rgb(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12, self.whole))

    def colour_each_crop(self, frame: Array) -> Array:
        chroma = frame[self.height :].reshape(self.height // 2, -1, 2)
        for (x, y, w, h), part, out in zip(self.boxes, self.parts, self.batch, strict=True):
            pairs = chroma[y // 2 : (y + h) // 2, x // 2 : (x + w) // 2]
            cv2.cvtColorTwoPlane(frame[y : y + h, x : x + w], pairs, cv2.COLOR_YUV2RGB_NV12, part)
            self._put(part, out)
        return self.batch

    def blob(self, frame: Array) -> Array:
        """The usual one call. It takes one std for all channels, so it does a little less."""
        rgb = cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12, self.whole)
        parts = [rgb[y : y + h, x : x + w] for x, y, w, h in self.boxes]
        mean = [255 * each for each in MEAN]
        blob: Array = cv2.dnn.blobFromImages(parts, 1 / 255 / STD[0], self.size, mean)
        return blob


class Back:
    """Routes from float32 planes between 0 and 1 to a frame."""

    def __init__(self, width: int, height: int) -> None:
        self.size = width, height
        self.planes = [np.full((height, width), 255, np.uint8) for _ in range(4)]
        self.pixels = np.zeros((height, width, 4), np.uint8)
        self.rgb = np.empty((height, width, 3), np.uint8)
        self.yuv = np.empty((height * 3 // 2, width), np.uint8)

    def _narrow(self, tensor: Array) -> None:
        for channel, plane in zip(tensor, self.planes, strict=False):
            cv2.addWeighted(channel, 255, channel, 0, 0, plane, cv2.CV_8U)

    def rgba8(self, tensor: Array) -> Array:
        self._narrow(tensor)
        cv2.merge(self.planes, self.pixels)
        return self.pixels

    def i420(self, tensor: Array) -> Array:
        """OpenCV cannot write NV12."""
        self._narrow(tensor)
        cv2.cvtColor(cv2.merge(self.planes[:3], self.rgb), cv2.COLOR_RGB2YUV_I420, self.yuv)
        return self.yuv

    def alpha(self, matte: Array) -> Array:
        cv2.resize(cv2.convertScaleAbs(matte[0], alpha=255), self.size, self.planes[0])
        cv2.insertChannel(self.planes[0], self.pixels, 3)
        return self.pixels


def photograph(width: int, height: int) -> Array:
    """As NV12: the rows of luma, and then half as many of chroma."""
    from skimage.data import coffee

    rgb = cv2.resize(coffee(), (width, height), interpolation=cv2.INTER_CUBIC)  # type: ignore[no-untyped-call]
    frame: Array = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    frame[height:] = frame[height:].reshape(2, -1).T.reshape(-1, width)
    return frame
