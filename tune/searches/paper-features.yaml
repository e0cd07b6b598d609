# M, the student and the loss weights, where they matter: fbcc tune paper-features data.path=cifar100.npz
# `old_heads` is not in the paper. The base preset has it at 0.
base: paper-features
objective: known/acc
trials: 20
select: {top: 1, seeds: 5, rounds: 2}
space:
  method.students: {range: [2, 10]}
  method.student: [tiny, small, medium, low_rank, gated, linear]
  method.weights.distillation: {log: [0.1, 3]}
  method.weights.old_heads: {log: [0.1, 10]}
  method.weights.clustering: {log: [0.5, 2]}
  method.weights.entropy: {log: [0.7, 2]}
