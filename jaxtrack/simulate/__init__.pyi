from .colonies import colony as colony
from .cultures import nuclei as nuclei
from .rendering import Images as Images
from .rendering import render as render
from .segmentation import mistakes as mistakes
from .tissues import tissue as tissue
from .walks import walks as walks
from .yeast import budding as budding
