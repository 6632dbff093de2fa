"""Each variant's knobs for a problem that the shipped table lacks.

Image and batch sizes enter only through a few classes (alignment, small or large), so a stream of
different sizes compiles few kernels. Figures in the comments are shares of copy on an H100.
"""
