# What more frozen students buy.
base: digits
metrics: [global/acc, known/acc, known/forgetting]
grid:
  method.students: {range: [2, tasks]}
