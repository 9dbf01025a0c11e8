import numpy as np
from PIL import Image

from s2bt.report import panels
from s2bt.report.overlays import draw_map, tinted


def test_a_layer_is_stretched_over_the_picture_and_no_class_stays_grey():
    picture, layer = np.full((4, 6, 3), 100, np.uint8), np.array([[0, 1, 255], [2, 1, 0]], np.uint8)
    found = tinted(picture, layer, np.array([[9, 9, 9], [255, 0, 0], [0, 0, 255]]), clear_first=True)
    grey, red, blue = (100, 100, 100), (215, 25, 25), (25, 25, 215)  # 100 + (colour - 100) * 190 / 255.
    expected = np.array([[grey, red, grey], [blue, red, grey]]).repeat(2, 0).repeat(2, 1)
    np.testing.assert_allclose(found, expected, atol=1)


def test_every_class_of_a_long_legend_is_on_the_sheet():
    colours = [f"{n + 1:02X}F0{200 - n:02X}" for n in range(100)]
    labels, black = [f"$class_{n}$\nñ" for n in range(100)], np.zeros((5, 4000, 3), np.uint8)
    draw_map("map.png", "A <title>", [black], np.full((5, 4000), 255, np.uint8), labels, colours, False)
    shown = {bytes(colour).hex().upper() for _, colour in Image.open("map.png").getcolors(1 << 16)}
    assert set(colours) <= shown


def test_panels_fill_rows_from_the_left():
    panels.draw("sheet.png", [np.full((64, 64, 3), (n, 200, 0), np.uint8) for n in range(5)], columns=3, side=50)
    sheet = np.asarray(Image.open("sheet.png"))
    corners = [tuple(np.argwhere((sheet == (n, 200, 0)).all(axis=-1))[0]) for n in range(5)]
    assert corners == [(12, 12), (12, 74), (12, 136), (74, 12), (74, 74)]
