# The default of `fbcc learn` for an .npy file. Nothing trains.
data: {name: embeddings}
method: {name: embeddings}
