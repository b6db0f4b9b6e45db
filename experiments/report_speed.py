"""The size of a report, and the time to write, open and step through it. Needs chromium and playwright.

python experiments/report_speed.py
"""

import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

import jaxtrack as jt

OUTPUT = Path(__file__).parent / "output"
FRAME_COUNT, CELL_COUNT = 40, 770


def read_rendered_movie():
    """25,000 cells in images of about 1,000 pixels a side."""
    truth = jt.simulate.nuclei(frames=FRAME_COUNT, cells=CELL_COUNT, intensity=True)
    labels, images = jt.simulate.render(truth, pixel=1.0)
    return jt.track(jt.read(labels, images=images, voxel_size="1 um")).table


def simulate_points():
    table = jt.simulate.nuclei(cells=3_200, intensity=True)
    return table.assign(probability=1 - np.random.default_rng(0).random(len(table)) ** 100)


def measure_in_browser(path):
    """The main thread's CPU time, so that other work on the machine does not count."""
    with sync_playwright() as playwright:
        arguments = ["--disable-gpu", "--disable-background-networking"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments).new_page()
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def get_task_seconds():
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

        page.goto(path.absolute().as_uri(), timeout=0)
        open_seconds = get_task_seconds()
        for _ in range(10):
            page.keyboard.press("ArrowLeft")
            page.wait_for_timeout(200)
        return {"open (CPU s)": open_seconds, "step (CPU ms)": 100 * (get_task_seconds() - open_seconds)}


def main():
    rows = []
    for name, create_table in {"images": read_rendered_movie, "points": simulate_points}.items():
        table, path = create_table(), OUTPUT / f"report_{name}.html"
        start = time.process_time()
        jt.report.write_report(path, table)
        row = {"input": name, "detections": len(table), "write (CPU s)": time.process_time() - start}
        rows.append(row | {"MB": path.stat().st_size / 1e6} | measure_in_browser(path))
    print(pd.DataFrame(rows).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
