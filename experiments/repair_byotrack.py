"""Link one movie with ByoTrack's KOFT linker. It runs in an environment that has `byotrack`.

Usage: python repair_byotrack.py INPUT.npz OUTPUT.npz [SPLIT_FACTOR...]. The output has, for each factor, a row of
(frame, label, parent row) for each detection in a track.
"""

import sys

import byotrack
import cv2
import numpy as np
import torch
from byotrack.implementation.linker.frame_by_frame.koft import KOFTLinker, KOFTLinkerParameters
from byotrack.implementation.optical_flow.opencv import OpenCVOpticalFlow
from byotrack.implementation.optical_flow.skimage import SkimageOpticalFlow
from skimage.registration import optical_flow_ilk

torch.set_num_threads(1)
cv2.setNumThreads(1)
with np.load(sys.argv[1]) as file:
    masks, images = file["masks"], file["images"].astype(np.float32)
video = ((images - images.min()) / np.ptp(images))[..., None]
labels = [np.unique(mask[mask > 0]) for mask in masks]
detections = [
    byotrack.SegmentationDetections(torch.tensor(np.searchsorted(present, mask, "right"), dtype=torch.int32))
    for present, mask in zip(labels, masks, strict=True)
]
if masks.ndim == 3:
    flow = OpenCVOpticalFlow(cv2.FarnebackOpticalFlow_create(winSize=20), downscale=2)
else:
    flow = SkimageOpticalFlow(optical_flow_ilk, downscale=2, parameters={"num_warp": 2})
results = {}
for split_factor in map(float, sys.argv[3:] or (1, 0)):
    parameters = KOFTLinkerParameters(track_building="detection").estimate(detections)
    parameters.split_factor, parameters.merge_factor = split_factor, 0.0
    rows, last_row = [], {}
    for track in sorted(KOFTLinker(parameters, flow).run(video, detections), key=lambda each: each.start):
        parent = last_row.get(track.parent_id, -1)
        for frame, index in enumerate(track.detection_ids.tolist(), start=track.start):
            if index >= 0:
                rows.append((frame, labels[frame][index], parent))
                parent = last_row[track.identifier] = len(rows) - 1
    results[str(split_factor)] = np.array(rows)
np.savez(sys.argv[2], **results)
