"""The photo side: learning folders of images, correcting their clusters, sorting the files and shipping the model."""
