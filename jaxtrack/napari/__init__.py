"""The napari plugin. napari finds its contributions through napari.yaml; the logic is in `jaxtrack.review`."""
