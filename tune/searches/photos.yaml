# For your own unlabelled folders: fbcc tune photos 'data.path=[january,june]'
# No network trains, so a seed only moves the split a little.
base: photos
data.clusters: auto
objective: label_free/score
scoring.spectral: false
trials: 10
prune.enabled: false
select: {top: 1, seeds: 3, rounds: 1}
space:
  clustering.fineness: {log: [0.5, 2.5]}
