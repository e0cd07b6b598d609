# Whether whitening helps `frozen`, and against which kind of view: fbcc tune views data.path=FOLDER
# Other searches take these choices with `views: {from: views}`. Each recipe is embedded once.
base: features
method.name: frozen
select: {top: 2, seeds: 5, rounds: 2}
space:
  views:
    optional: true   # A file of features has its own views, or none.
    choices:
      none:
        augment: {views: 0, whiten: false}
      photos:
        augment: {views: 1, whiten: true, crop_area: 0.4, greyscale: 0}
      shapes:   # Such as letters, which a flip may change.
        augment: {views: 1, whiten: true, whiten_ridge: 0.3, crop_area: 0.5, flip: 0, greyscale: 0, rotate: 15, shear: 0.25}
