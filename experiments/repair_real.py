"""The repair on real segmentations and curated masks, and budding. It needs JAXTRACK_DATA."""

import numpy as np
from repair_movies import DATA

import jaxtrack as jt


def print_summaries(masks, images=None):
    cells = jt.read(DATA / "masks" / masks, images=images and DATA / "masks" / images, tracks=False)
    for repair in (False, True):
        result = jt.track(cells, repair=repair)
        print(f"{masks}, repair={repair}: {result.summary()}", flush=True)


def print_bud_accuracy():
    for seed, cycle in enumerate((10, 18, 28), start=20):
        truth = jt.simulate.budding(cells=120, cycle=cycle, seed=seed)
        table = jt.track(truth.drop(columns=["parent", "track", "lineage", "true_bud"])).table
        is_right = (table["parent"] == truth["parent"])[truth["true_bud"] & (truth["frame"] > 0)]
        print(
            f"budding, cycle={cycle}: {np.mean(is_right):.1%} of {len(is_right)} buds have the right mother"
        )


if __name__ == "__main__":
    print_summaries("hacat/masks", "hacat/images")
    for name in ("masks", "masks_net2", "masks_net3"):
        print_summaries(f"t98g/{name}", "t98g/images")
    print_summaries("yeast/masks")
    print_bud_accuracy()
    print_summaries("bacteria/TRA")
    print_summaries("migration/TRA")
