"""Draw docs/report.png: the report of a simulated movie. Needs chromium and playwright.

python experiments/readme_picture.py
"""

import shutil
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

import jaxtrack as jt

PIXEL = 0.5
REPORT_PATH = Path(__file__).parent / "output" / "readme.html"
IMAGE_PATH = Path(__file__).parents[1] / "docs" / "report.png"


def main():
    truth = jt.simulate.nuclei(frames=60, cells=40, intensity=True, seed=2)
    labels, images = jt.simulate.render(truth, pixel=PIXEL)
    result = jt.track(jt.read(labels, images=images, voxel_size=f"{PIXEL} um"))
    jt.report.write_report(REPORT_PATH, result.table, result, title="Simulated nuclei")
    with sync_playwright() as playwright:
        arguments = ["--disable-gpu", "--disable-background-networking"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)
        page = browser.new_page(viewport={"width": 1400, "height": 860})
        page.goto(REPORT_PATH.absolute().as_uri())
        page.click("[data-gallery=divisions]")
        for _ in range(12):
            page.keyboard.press("ArrowDown")
        page.keyboard.press("a")
        page.click("#reset")
        page.wait_for_timeout(3000)
        page.screenshot(path=IMAGE_PATH)
    Image.open(IMAGE_PATH).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
        IMAGE_PATH, optimize=True
    )
    print(f"{IMAGE_PATH}: {IMAGE_PATH.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
