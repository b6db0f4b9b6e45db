name: jaxtrack
display_name: jaxtrack
contributions:
  commands:
    - id: jaxtrack.get_reader
      title: Open masks, detections or tracks
      python_name: jaxtrack.napari.reader:get_reader
    - id: jaxtrack.create_widget
      title: Track and review
      python_name: jaxtrack.napari.widget:ReviewWidget
  readers:
    - command: jaxtrack.get_reader
      accepts_directories: true
      filename_patterns:
        ["*.csv", "*.tsv", "*.txt", "*.gz", "*.xls", "*.xlsx", "*.ods", "*.parquet", "*.xml", "*.mdf", "*.geff", "*.zarr",
         "*.tif", "*.tiff", "*.png", "*.npy", "*.npz", "*.h5", "*.hdf5", "*.zip", "*.nd2", "*.czi", "*.lif"]
  widgets:
    - command: jaxtrack.create_widget
      display_name: Track and review
