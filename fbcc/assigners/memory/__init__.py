"""The assigner `memory`, and the clustering of what it remembers. These words add to those of `assigners/base.py`.

cell       One entry of the memory: the mean and the number of a few look-alike images.
weight     A number of images, in which near-duplicates count once.
spread     The mean squared distance from some images to their mean.
group      The cells that share a label while clustering is under way. Pooling a group gives one larger cell.
gap        The squared distance between two groups' means, less what chance alone would give.
island     A group that lies far from all other cells.
candidate  A group that was found from the cells alone, whatever clusters there are.
protected  Said of a cluster that regrouping must not dissolve, such as one that a user has edited.
pinned     Said of a cell or group that must stay in a protected cluster.

A task goes through `duplicates`, `candidates` and `constraints` in turn. `regrouping` calls the last two, and numbers
the resulting parts and clusters.
"""
