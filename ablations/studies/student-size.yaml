# Two factors in a few minutes: is it better to hold more students, or larger ones?
base: digits
defaults: {method.assignment: carried}
data.holdout: 0.5
train.epochs: 4
scoring.spectral: false
metrics: [global/acc]
grid:
  method.student: [tiny, medium]
  method.students: [2, 5]
