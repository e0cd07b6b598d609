# Two factors in a few minutes: how an image is assigned, and how many students are held.
base: digits
train.epochs: 4
scoring.spectral: false
seeds: 4
metrics: [global/acc]
grid:
  method.assignment: [heads, carried]
  method.students: [2, 5]
