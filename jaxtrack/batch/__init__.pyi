from .chunks import track_in_chunks as track_in_chunks
