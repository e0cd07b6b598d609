# What more frozen students buy.
base: digits
method.assignment: heads
grid:
  method.students: {range: [2, tasks]}
