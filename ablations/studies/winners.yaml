# Which of several finished searches found the best settings: fbcc ablate winners searches=[NAME,OTHER]
# Each winner runs on the first search's data, on new seeds and on images that none of them chose on.
searches: []
seeds: 8
