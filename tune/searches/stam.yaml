base: digits
method.name: stam
select: {top: 2, seeds: 3}
space:
  method.patches: [[8, 10, 12], [10, 12, 14], [6, 8, 10]]
  method.short_term: [100, 200, 400]
  method.matches: [3, 10, 30]
  method.novelty: {range: [0.7, 0.98]}
  method.described_by: [last, all]
