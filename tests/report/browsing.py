"""Actions and measurements on the page in a browser."""

import csv

from playwright.sync_api import expect

LINE_COLOR, RAW_COLOR = [18, 89, 168], [133, 147, 163]
EVENT_COLOR, URGENT_COLOR = [27, 127, 75], [179, 38, 30]

_FIND_PIXELS_SCRIPT = """(canvas, color) => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const columns = [];
  for (let i = 0; i < data.length; i += 4)
    if (color.every((part, j) => Math.abs(data[i + j] - part) < 8) && data[i + 3] > 100)
      columns.push((i / 4) % canvas.width);
  return columns;
}"""


def find_pixel_columns(chart, color):
    """Return the x coordinate of each pixel of `color` on the canvas in `chart`."""
    return chart.locator("canvas").evaluate(_FIND_PIXELS_SCRIPT, color)


def count_pixels(chart, color):
    return len(find_pixel_columns(chart, color))


def locate_engine_links(page):
    return page.locator("table.fleet tbody th a")


def click_link(page, name):
    """Click the link `name`, and wait until the new view's heading has the focus."""
    link = page.get_by_role("link", name=name, exact=True).first
    previous_url = page.url
    link.click()
    expect(page).not_to_have_url(previous_url)
    expect(page.get_by_role("heading", level=1)).to_be_focused()


def drag_x_range(chart, start_fraction, end_fraction):
    area = chart.locator(".u-over")
    width = area.bounding_box()["width"]
    start, end = ({"x": fraction * width, "y": 20} for fraction in (start_fraction, end_fraction))
    area.drag_to(area, source_position=start, target_position=end, steps=5)


def hover_left_edge(chart):
    """Return the legend's x value."""
    chart.locator(".u-over").hover(position={"x": 2, "y": 20})
    return chart.locator(".u-value").first


def download_csv(page, button="Export CSV"):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
