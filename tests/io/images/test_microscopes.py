"""Intensity images in vendors' formats.

ND2 and LIF have no open writer, so the files here follow the layouts that nd2 and liffile parse.
`two_scenes.czi` was written by Zeiss's pylibCZIrw 6.1 with 0.5 µm pixels and the channels DAPI and GFP. Its
planes are those of `create_pixels`.
"""

import struct
from pathlib import Path

import numpy as np
import pytest

import jaxtrack as jt

CHANNEL_NAMES = ("DAPI", "GFP")


def create_pixels():
    """An array with the axes position, time, channel, y and x."""
    position, time, channel, y, x = np.indices((2, 3, 2, 12, 16))
    return (1000 * position + 100 * time + 10_000 * channel + 16 * y + x).astype(np.uint16)


def encode_variant(name, value):
    """Nikon's "lite variant" encoding of a named value."""
    encoded_name = f"{name}\0".encode("utf-16-le")
    if isinstance(value, dict):
        items = b"".join(encode_variant(*item) for item in value.items())
        code, body = 11, struct.pack("<IQ", len(value), len(encoded_name) + len(items) + 14) + items
        body += bytes(8 * len(value))
    elif isinstance(value, str):
        code, body = 8, f"{value}\0".encode("utf-16-le")
    else:
        code, layout = {bool: (1, "<?"), int: (3, "<I"), float: (6, "<d")}[type(value)]
        body = struct.pack(layout, value)
    return bytes([code, len(name) + 1]) + encoded_name + body


def write_nd2(path, pixels):
    position_count, frame_count, channel_count, height, width = pixels.shape
    points = {f"i{index:010}": {"dPosX": 0.0, "dPosName": f"P{index + 1}"} for index in range(position_count)}
    experiment = {
        "eType": 1,
        "uLoopPars": {"uiCount": frame_count, "dStart": 0.0, "dPeriod": 30_000.0, "dDuration": 0.0},
        "ppNextLevelEx": {
            "i0000000000": {"eType": 2, "uLoopPars": {"uiCount": position_count, "Points": points}}
        },
    }
    attributes = {"uiWidth": width, "uiHeight": height, "uiWidthBytes": 2 * width * channel_count}
    attributes |= {"uiComp": channel_count, "uiBpcInMemory": 16, "uiBpcSignificant": 16}
    attributes |= {"uiSequenceCount": position_count * frame_count}
    filters = {"pFluorescentProbe": {"m_sName": "dye"}}
    planes = {f"a{index}": {"sDescription": name, **filters} for index, name in enumerate(CHANNEL_NAMES)}
    picture = {"bCalibrated": True, "dCalibration": 0.5, "dTimeAbsolute": 2_460_000.5}
    picture |= {"sPicturePlanes": {"uiCount": channel_count, "sPlaneNew": planes}}
    chunks = {
        b"ImageAttributesLV!": encode_variant("SLxImageAttributes", attributes),
        b"ImageMetadataLV!": encode_variant("SLxExperiment", experiment),
        b"ImageMetadataSeqLV|0!": encode_variant("SLxPictureMetadata", picture),
        b"CustomData|AcqTimesCache!": np.repeat(30_000.0 * np.arange(frame_count), position_count).tobytes(),
    }
    for index, plane in enumerate(pixels.transpose(1, 0, 3, 4, 2).reshape(-1, height, width, channel_count)):
        chunks[b"ImageDataSeq|%d!" % index] = bytes(8) + plane.tobytes()
    with open(path, "wb") as file:

        def write_chunk(name, data, name_length=4072):
            offset = file.tell()
            file.write(
                struct.pack("<IIQ", 0x0ABECEDA, name_length, len(data))
                + name.ljust(name_length, b"\0")
                + data
            )
            return struct.pack("<QQ", offset, len(data))

        write_chunk(b"ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0"), 32)
        index = b"".join(name + write_chunk(name, data) for name, data in chunks.items())
        index += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", file.tell())
        write_chunk(b"ND2 FILEMAP SIGNATURE NAME 0001!", index)


def write_lif(path, pixels):
    _, frame_count, _, height, width = pixels.shape
    channels = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" NameOfMeasuredQuantity="" Min="0" '
        f'Max="65535" Unit="" LUTName="{name}" IsLUTInverted="0" BytesInc="{index * 2 * height * width}" BitInc="0"/>'
        for index, name in enumerate(CHANNEL_NAMES)
    )
    dimensions = "".join(
        f'<DimensionDescription DimID="{code}" NumberOfElements="{count}" Origin="0" Length="{step * (count - 1)}" '
        f'Unit="{unit}" BitInc="0" BytesInc="{stride}"/>'
        for code, count, step, unit, stride in [
            (1, width, 0.5e-6, "m", 2),
            (2, height, 0.5e-6, "m", 2 * width),
            (4, frame_count, 30, "s", pixels[0, 0].nbytes),
        ]
    )
    elements = "".join(
        f'<Element Name="P{index + 1}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
        f"<Dimensions>{dimensions}</Dimensions></ImageDescription></Image></Data>"
        f'<Memory Size="{scene.nbytes}" MemoryBlockID="MemBlock_{index}"/></Element>'
        for index, scene in enumerate(pixels)
    )
    xml = f'<LMSDataContainerHeader Version="2"><Element Name="project"><Children>{elements}</Children></Element>'
    xml += "</LMSDataContainerHeader>"
    with open(path, "wb") as file:
        file.write(struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le"))
        for index, scene in enumerate(pixels):
            name = f"MemBlock_{index}"
            file.write(struct.pack("<IIBQBI", 0x70, 2 * len(name) + 14, 0x2A, scene.nbytes, 0x2A, len(name)))
            file.write(name.encode("utf-16-le") + scene.tobytes())


def copy_czi(path, pixels):
    Path(path).write_bytes(Path(__file__).with_name("two_scenes.czi").read_bytes())


@pytest.mark.parametrize(
    ("write", "times"), [(write_nd2, [0, 30, 60]), (write_lif, [0, 30, 60]), (copy_czi, None)]
)
def test_channels_positions_and_calibration(write, times):
    pixels, labels = create_pixels(), np.zeros((3, 12, 16), np.uint8)
    labels[:, 2:5, 3:8] = 1
    write("images", pixels)
    table = jt.read(labels, images="images", position=2)
    expected = pixels[1, :, :, 2:5, 3:8].mean(axis=(2, 3))
    np.testing.assert_allclose(table[["mean_intensity_DAPI", "mean_intensity_GFP"]], expected)
    assert table["x"].tolist() == pytest.approx([2.5] * 3) and table.attrs["units"]["x"] == "µm"
    assert (table["t"].tolist() if "t" in table else None) == times
    selected = jt.read(labels, images="images", position=1, channel="gfp").filter(like="mean_intensity")
    assert selected.to_dict("list") == {"mean_intensity_GFP": (expected[:, 1] - 1000).tolist()}
    with pytest.raises(jt.InputError, match="--position"):
        jt.read(labels, images="images")
    Path("images").write_bytes(Path("images").read_bytes()[:1000])
    with pytest.raises(jt.InputError, match="damaged"):
        jt.read(labels, images="images", position=1)
