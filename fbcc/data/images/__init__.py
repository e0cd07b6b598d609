"""Finding image files, and decoding them into the square of pixels that a network takes."""
