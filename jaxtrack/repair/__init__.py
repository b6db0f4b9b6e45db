"""Repair of segmentation errors: merged cells, fragments and false detections."""
