"""A dictionary of patches, on one or more scales, and K-SVD (Aharon, Elad and Bruckstein 2006)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from snapcube.recon.networks.weights import Weights
from snapcube.recon.sparse.pursuit import Codes, Pursuit
from snapcube.sim.kernels.jit import Array, kernel


class Dictionary(nn.Module):
    """Level n has ``(atom, y, x, channel)`` atoms of ``side / 2^n`` pixels.

    Each may lie on any square of that level of a patch's quadtree (Mairal, Sapiro and Elad 2008).
    """

    def __init__(self, atoms: int = 256, side: int = 8, channels: int = 1, levels: int = 1) -> None:
        super().__init__()
        self.side, self.channels = side, channels
        self.levels = nn.ParameterList(
            _cosines(atoms, side >> level, channels) for level in range(levels)
        ).requires_grad_(False)

    @classmethod
    def sized_for(cls, state: Weights) -> Dictionary:
        atoms, side, _, channels = state["levels.0"].shape
        return cls(atoms, side, channels, len(state))

    @property
    def atoms(self) -> Tensor:
        """``(atom, channel, y, x)``, with those of finer levels enlarged, for drawing."""
        pictures = [level.permute(0, 3, 1, 2) for level in self.levels]
        return torch.cat([functional.interpolate(each, self.side) for each in pictures])

    def placed(self) -> Array:
        """``(atom, value)``: every atom at each of its places, with a norm of one."""
        blocks = []
        for level, places in zip(self.levels, self._places(), strict=True):
            units = functional.normalize(level.flatten(1)).cpu().numpy()
            for place in places:
                blocks.append(np.zeros((len(units), self.side**2 * self.channels), np.float32))
                blocks[-1][:, place] = units
        return np.concatenate(blocks)

    def learn(
        self,
        signals: Array,
        most: int,
        errors: Array,
        weights: Array | None = None,
        incoherence: float = 0.0,
    ) -> float:
        """One round of K-SVD on ``(n, 1, value)`` signals, padded to whole vectors.

        Each atom takes one step of the power method in place of an SVD. It returns the mean
        squared residual.
        """
        pursuit, residuals = Pursuit(self.placed()), np.empty_like(signals)
        codes, first = pursuit.code_all(signals, most, errors, weights), 0
        pursuit.rebuild(codes, residuals)
        residuals = np.subtract(signals, residuals, out=residuals)[:, 0]
        trust = np.ones_like(residuals[:1]) if weights is None else weights
        for level, places in zip(self.levels, self._places(), strict=True):
            atoms = functional.normalize(level.flatten(1)).cpu().numpy()
            energies = _update(atoms, places, residuals, trust, *_uses(codes, first, atoms, places))
            _renew(atoms, energies, (residuals * (trust > 0.1))[:, places[0]])
            learned = torch.from_numpy(atoms)
            if incoherence:
                learned = _spread_apart(learned, torch.from_numpy(energies), incoherence)
            level.copy_(learned.view_as(level))
            first += len(atoms) * len(places)
        return float(np.square(residuals).sum() / (len(residuals) * pursuit.atoms.shape[1]))

    def _places(self) -> list[Array]:
        """For each level, ``(square, value)``: where an atom's values go in a patch."""
        values = np.arange(self.side**2 * self.channels).reshape(self.side, self.side, -1)
        return [
            values.reshape(2**n, self.side >> n, 2**n, -1).swapaxes(1, 2).reshape(4**n, -1)
            for n in range(len(self.levels))
        ]


def _cosines(count: int, side: int, channels: int) -> Tensor:
    """The overcomplete DCT, slowest first and without the constant, then random atoms if needed."""
    across = max(side, int(np.ceil((count + 1) ** 0.5)))
    waves = torch.cos(
        torch.pi * torch.outer(torch.arange(across) / across, torch.arange(side) + 0.5)
    )
    colours = torch.cos(
        torch.pi * torch.outer(torch.arange(channels) / channels, torch.arange(channels) + 0.5)
    )
    y, x, c = torch.cartesian_prod(*map(torch.arange, (across, across, channels))).T
    order = ((y + x + 1) * (1 + 2 * c)).argsort(stable=True)[1 : count + 1]
    atoms = torch.einsum("ay,ax,ac->ayxc", waves[y[order]], waves[x[order]], colours[c[order]])
    atoms = atoms - atoms.mean((1, 2, 3), keepdim=True)
    return functional.normalize(atoms.flatten(1)).view_as(atoms)


def _uses(codes: Codes, first: int, atoms: Array, places: Array) -> tuple[Array, ...]:
    """One level's uses, sorted by atom: the bounds, and each use's signal, square and amount."""
    own = codes.atoms - first
    used = np.arange(own.shape[1]) < codes.counts[:, None]
    used &= (own >= 0) & (own < len(atoms) * len(places))
    square, atom = np.divmod(own[used], len(atoms))
    order = np.argsort(atom.astype(np.uint16), kind="stable")
    edges = np.searchsorted(atom[order], np.arange(len(atoms) + 1))
    return edges, used.nonzero()[0][order], square[order], codes.amounts[:, 0][used][order]


@kernel
def _update(
    atoms: Array,
    places: Array,
    residuals: Array,
    weights: Array,
    edges: Array,
    signals: Array,
    squares: Array,
    amounts: Array,
) -> Array:
    """Refit each atom and its amounts in turn. It returns the energy that each atom carries."""
    energies, size, tiny = np.zeros(len(atoms), np.float32), atoms.shape[1], np.float32(1e-12)
    above, below = np.empty((2, size), np.float32)
    for index in range(len(atoms)):
        atom, uses = atoms[index], range(edges[index], edges[index + 1])
        for i in range(size):
            above[i], below[i] = tiny * atom[i], tiny
        for use in uses:
            residual, place, a = residuals[signals[use]], places[squares[use]], amounts[use]
            weight = weights[min(signals[use], len(weights) - 1)]
            for i in range(size):
                residual[place[i]] += a * atom[i]
                above[i] += a * weight[place[i]] * residual[place[i]]
                below[i] += a * a * weight[place[i]]
        atom[:] = above / below
        atom /= np.sqrt(np.sum(atom * atom)) + tiny
        for use in uses:
            residual, place = residuals[signals[use]], places[squares[use]]
            weight, along, norm = weights[min(signals[use], len(weights) - 1)], tiny, tiny
            for i in range(size):
                along += weight[place[i]] * atom[i] * residual[place[i]]
                norm += weight[place[i]] * atom[i] * atom[i]
            a = along / (norm + np.float32(1e-6))
            energies[index] += a * a
            for i in range(size):
                residual[place[i]] -= a * atom[i]
    return energies


def _renew(atoms: Array, energies: Array, residuals: Array) -> None:
    """Replace each atom that is idle, or that repeats an earlier one, by a large residual."""
    spare = np.flatnonzero((energies == 0) | (np.triu(abs(atoms @ atoms.T), 1).max(0) > 0.99))
    sizes = np.linalg.norm(residuals, axis=1)
    worst = np.argsort(-sizes, kind="stable")[: len(spare)]
    worst = worst[sizes[worst] > 1e-6]
    atoms[spare[: len(worst)]] = residuals[worst] / sizes[worst, None]


def _spread_apart(fitted: Tensor, energies: Tensor, zeta: float) -> Tensor:
    """Steps down ``sum e |d - fitted|^2 + zeta |DD' - I|^2 + eta sum (|d|^2 - 1)^2``.

    The first term is the fit to the data, with energies e of mean one. Eta is 100 zeta.
    """
    atoms, stiffness = fitted, energies[:, None] / (energies.mean() + 1e-12)
    rate = 1 / (stiffness + zeta * (400 + 6 * torch.linalg.matrix_norm(fitted, 2) ** 2))
    for _ in range(100):
        overlap = atoms @ (atoms.T @ atoms) - atoms
        stretch = (atoms.square().sum(1, keepdim=True) - 1) * atoms
        atoms = atoms - rate * (stiffness * (atoms - fitted) + 2 * zeta * (overlap + 100 * stretch))
    return functional.normalize(atoms)
