# Why a search's winner won: fbcc ablate winner search=NAME
# Its base is that winner, and each variant puts one of the winner's changes back.
search: null
seeds: 8
