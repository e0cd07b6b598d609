# Wide on purpose: a user without labels needs the score to tell bad settings from good ones.
trials: 32
objective: label_free/score
data.holdout: 0
prune.enabled: false
select: {top: 1, seeds: 1}
space:
  method.students: {range: [2, 5]}
  method.student: [tiny, small, medium]
  method.weights.distillation: {log: [0.1, 10]}
  method.weights.clustering: {log: [0.1, 10]}
  method.weights.entropy: {log: [0.1, 10]}
  method.lr.student: {log: [1e-4, 3e-2]}
  augment.crop_area: {range: [0.08, 0.9]}
