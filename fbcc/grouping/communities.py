"""Splitting points into more groups than they have kinds, with no count given."""

import torch
from torch import Tensor

from fbcc.grouping.neighbours import nearest_neighbours

NEIGHBOURS, RESOLUTION = 4, 2  # Fine enough to set a kind of five images apart.


def communities(points: Tensor, seed: int) -> Tensor:
    """Louvain's communities of the nearest-neighbour graph, whose edges weigh how many neighbours their ends share."""
    import networkx

    count = len(points)
    if count < 3:
        return torch.arange(count)
    nearest = nearest_neighbours(points.cpu(), min(NEIGHBOURS, count // 2))
    circles = torch.cat([torch.arange(count)[:, None], nearest], dim=1)
    shared = (circles[:, None, :, None] == circles[nearest][:, :, None, :]).sum(dim=(2, 3))
    overlap = shared / (2 * circles.shape[1] - shared)

    graph = networkx.Graph()
    ends = circles[:, :1].expand_as(nearest), nearest
    graph.add_weighted_edges_from(zip(*(each.flatten().tolist() for each in (*ends, overlap)), strict=True))
    assigned = torch.empty(count, dtype=torch.long)
    for group, members in enumerate(
        sorted(networkx.community.louvain_communities(graph, resolution=RESOLUTION, seed=seed % 2**32), key=min)
    ):
        assigned[list(members)] = group
    return assigned
