# What more frozen students buy.
base: digits
defaults: {method.assignment: carried}  # A preset that names its own, as the paper's do, keeps it.
metrics: [global/acc, known/acc, known/forgetting]
grid:
  method.students: {range: [2, tasks]}
