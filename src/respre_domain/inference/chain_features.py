"""Computing what the methods read: contact maps, networks' logits and template hits."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from respre_domain.core.options import Method, Options
from respre_domain.core.target import ATOMS, Structure, Target
from respre_domain.features.geometry import (
    assign_secondary_structure,
    compute_native_contacts,
)
from respre_domain.features.language_model import load_language_model
from respre_domain.features.neighbours import ResidueGraph
from respre_domain.features.precision import compute_sequence_weights
from respre_domain.homology import library
from respre_domain.homology.hits import Hit
from respre_domain.inference.model_selection import ModelSelection
from respre_domain.inference.registry import METHODS, InferencePlan, get_requirements
from respre_domain.inference.roles import CONTACT, CONTACT_ESM, DOMAIN, DOMHR, STRUCTURE
from respre_domain.methods import threadom
from respre_domain.methods.consensus import get_contact_case
from respre_domain.methods.evidence import (
    ContactConditionedMaps,
    ContactMapType,
    Contacts,
    Templates,
    detect_contact_map_type,
    sparsify_contacts,
)
from respre_domain.methods.plddt import find_ordered_residues
from respre_domain.methods.spec import ANY_CASE
from respre_domain.networks.domain_model import DomainMaps
from respre_domain.networks.structure_model import StructureLogits

if TYPE_CHECKING:
    from respre_domain.homology.threaders import Threader


class TemplateSearch:
    """Searches a template library, which is loaded at the first query.

    Parameters
    ----------
    directory : Path
        The library.
    options : Options
        `esm_folder` and `max_template_identity` are used.
    device : torch.device
        The device that embeds the queries.
    """

    def __init__(self, directory: Path, options: Options, device: torch.device) -> None:
        self._directory, self._options, self._device = directory, options, device
        metadata = library.read_metadata(directory)
        self.digest: str = metadata["digest"]
        #: The size of ESM-2 that embedded the library, and so must embed each query.
        self.esm: str = metadata["esm"]

    @cached_property
    def _threader(self) -> "Threader":
        from respre_domain.homology.threaders import Threader

        library.check_weights(self._directory, self._options.esm_folder)
        return Threader(library.load_library(self._directory))

    def __call__(self, sequence: str, without_cluster: str | None = None) -> list[Hit]:
        """Return the hits of `sequence` outside a cluster, most significant first."""
        model = load_language_model(self.esm, self._device, self._options.esm_folder)
        embedding = library.embed_sequences(model, [sequence])[0].cpu()
        max_identity = self._options.max_template_identity
        return self._threader(sequence, embedding, max_identity, without_cluster)


class ChainFeatures:
    """One chain's features. Each is computed when first read, unless it was assigned.

    A predicted contact map stays on the network's device. The rest is on the CPU.
    To add a feature, add a cached property here and a row to `FEATURE_REQUIREMENTS`.

    Parameters
    ----------
    target : Target
        The chain and its input data.
    plan : InferencePlan
        Its method and networks.
    models : ModelSelection
        Loads those networks.
    search : TemplateSearch or None
        The template library, if any.
    """

    def __init__(
        self,
        target: Target,
        plan: InferencePlan,
        models: ModelSelection,
        search: TemplateSearch | None,
    ) -> None:
        self.target, self.plan, self.scheme = target, plan, plan.scheme
        self.models, self.esm_size, self._search = models, models.esm, search
        #: Whether to run the contact-conditioned pass even if its weight is 0.
        self.force_conditioning = False

    def runs_network(self, role: str) -> bool:
        """Return whether the plan includes the network of this `role`."""
        return role in self.plan.all_roles

    def move_to_cpu(self, models: ModelSelection) -> None:
        """Continue with `models` that are on the CPU; move the contact map there."""
        self.models = models
        if contacts := vars(self).get("contacts"):
            parts: list[Any] = [
                p.cpu() if isinstance(p, Tensor) else p for p in contacts
            ]
            self.contacts = Contacts(*parts)
            if conditioned := vars(self).get("conditioned"):
                self.conditioned = conditioned._replace(contacts=self.contacts)

    def build_method_input(self) -> Any:
        """Return the planned method's input, an instance of its `input_type`."""
        spec = METHODS[self.plan.method]
        return spec.input_type(*(getattr(self, name) for name in spec.feature_names))

    @cached_property
    def contacts(self) -> Contacts:
        """The contact map of the input, or else the contact network's."""
        target = self.target
        if target.structure is not None:
            return self._measure_contacts(target.structure)
        if target.contacts is not None:
            map_type = detect_contact_map_type(target.contacts)
            return Contacts(torch.as_tensor(target.contacts), map_type)
        if target.neighbours is not None:
            rows, columns = torch.as_tensor(target.neighbours).long().T
            contacts = torch.zeros((len(target.sequence),) * 2)
            contacts[rows, columns] = contacts[columns, rows] = 1
            return Contacts(contacts, ContactMapType.MEASURED)
        run_contact_network([self])
        return self.contacts

    def _measure_contacts(self, structure: Structure) -> Contacts:
        coordinates = structure.coordinates
        ordered = torch.as_tensor(find_ordered_residues(self.target))
        contacts = compute_native_contacts(coordinates) * ordered.outer(ordered)
        secondary = torch.as_tensor(assign_secondary_structure(coordinates))
        return Contacts(contacts, ContactMapType.MEASURED, secondary.clamp(min=0))

    def get_output_contacts(self) -> Float[Tensor, "length length"]:
        """Return the map for `Prediction.contacts`: the method's, if it read one."""
        structure = self.target.structure
        if structure is None or get_requirements(self.plan.method).contacts:
            return self.contacts.probabilities
        # `self.contacts` also runs DSSP, which takes gigabytes on a long chain.
        return compute_native_contacts(structure.coordinates)

    @cached_property
    def neff(self) -> float | None:
        """The alignment's effective number of sequences, if there is an alignment."""
        if (alignment := self.target.alignment) is None:
            return None
        if self.plan.contact_role:
            return self.contacts.neff
        tokens = torch.as_tensor(alignment.tokens)
        return float(compute_sequence_weights(tokens[None]).sum())

    @cached_property
    def maps(self) -> DomainMaps:
        """The domain network's logits from the sequence alone."""
        run_domain_network([self])
        return self.maps

    @cached_property
    def conditioned(self) -> ContactConditionedMaps | None:
        """The contacts, with the logits given them. None unless a map is read."""
        if not self._reads_conditioned_maps():
            return None
        if not self.needs_conditioned_pass():
            return ContactConditionedMaps(self.contacts, self.maps)
        run_domain_network([self])
        return self.conditioned

    def _reads_conditioned_maps(self) -> bool:
        is_input = "conditioned" in METHODS[self.plan.method].feature_names
        has_map = self.target.has_contact_evidence and not self.runs_network(STRUCTURE)
        return is_input and has_map

    def needs_conditioned_pass(self) -> bool:
        """Return whether the domain network must run again with the contact map."""
        if not self._reads_conditioned_maps():
            return False
        method, roles = self.plan.method, self.plan.roles
        entry = self.models.get_entry(method, get_contact_case(self.contacts), roles)
        return self.force_conditioning or entry.settings.contacts.informed != 0

    @cached_property
    def structure_logits(self) -> StructureLogits:
        """The structure network's logits."""
        run_structure_network([self])
        return self.structure_logits

    @property
    def geometry_logits(self) -> StructureLogits | None:
        """`structure_logits`, if the plan runs the structure network."""
        return self.structure_logits if self.runs_network(STRUCTURE) else None

    def build_residue_graph(self) -> ResidueGraph:
        """Return the structure network's input: coordinates, neighbours or contacts."""
        sequence, structure = self.target.sequence, self.target.structure
        if structure is not None:
            calpha = structure.coordinates[:, ATOMS.index("CA")]
            return ResidueGraph.from_coordinates(sequence, calpha, structure.plddt)
        if self.target.neighbours is not None:
            return ResidueGraph.from_neighbours(sequence, self.target.neighbours)
        contacts = self.contacts.probabilities.float().cpu().numpy()
        return ResidueGraph.from_contacts(sequence, contacts)

    @cached_property
    def hits(self) -> list[Hit]:
        """The template hits, the most significant first."""
        if self._search is None or not self.target.has_sequence:
            return []
        return self._search(self.target.sequence)

    @cached_property
    def templates(self) -> Templates | None:
        """The hits with ThreaDom's conservation score. None if there is no hit."""
        if not self.hits:
            return None
        entry = self.models.get_entry(Method.THREADOM, ANY_CASE, roles=())
        settings = entry.settings.select_for_hits(self.hits)
        length = len(self.target.sequence)
        conservation = threadom.compute_conservation(self.hits, length, settings)
        return Templates(self.hits, conservation)

    @cached_property
    def hinge_probabilities(self) -> Float[np.ndarray, "length 3"]:
        """The output of DomHR's CRF on the hits and the predicted shape string."""
        shapes = self.maps.shape.argmax(-1).numpy()
        return self.models.load_network(DOMHR)(self.hits, shapes)


def run_contact_network(chains: Sequence[ChainFeatures]) -> None:
    """Set `contacts` on `chains`, which share their models and contact role."""
    network = chains[0].models.load_network(chains[0].plan.contact_role or CONTACT_ESM)
    sequences = [chain.target.sequence for chain in chains]
    alignments = [chain.target.alignment for chain in chains]
    outputs = network.predict_many(sequences, alignments)
    for chain, output in zip(chains, outputs, strict=True):
        chain.contacts = Contacts(
            output.probabilities,
            ContactMapType.PREDICTED,
            output.secondary,
            output.neff,
        )


def run_domain_network(chains: Sequence[ChainFeatures]) -> None:
    """Set `maps`, and `conditioned` where needed, on `chains` that share models."""
    sequences = [chain.target.sequence for chain in chains]
    contacts = [
        sparsify_contacts(chain.contacts.probabilities)
        if chain.needs_conditioned_pass()
        else None
        for chain in chains
    ]
    outputs = chains[0].models.load_network(DOMAIN)(sequences, contacts)
    for chain, (maps, conditioned_maps) in zip(chains, outputs, strict=True):
        chain.maps = maps
        if conditioned_maps is not None:
            chain.conditioned = ContactConditionedMaps(chain.contacts, conditioned_maps)


def run_structure_network(chains: Sequence[ChainFeatures]) -> None:
    """Set `structure_logits` on `chains`, which share their models and scheme."""
    graphs = [chain.build_residue_graph() for chain in chains]
    outputs = chains[0].models.load_network(STRUCTURE)(graphs, chains[0].scheme)
    for chain, logits in zip(chains, outputs, strict=True):
        chain.structure_logits = logits


#: The function that runs each role's network on a batch, in dependency order.
NETWORK_RUNNERS = {
    CONTACT: run_contact_network,
    CONTACT_ESM: run_contact_network,
    DOMAIN: run_domain_network,
    STRUCTURE: run_structure_network,
}
