"""Ray: the cluster, and training on it. Import this package before Ray, which reads two switches only at its import."""

from fbcc.runtime import switches

switches.set_before_import()
