"""The method registry, and the choice of a method and its networks for a target."""

from importlib import import_module
from typing import NamedTuple

from respre_domain.core.errors import InputError
from respre_domain.core.options import Method, Options, Preset, Scheme
from respre_domain.core.target import Target
from respre_domain.features.language_model import WINDOW
from respre_domain.features.neighbours import ResidueGraph
from respre_domain.formats.readers.contacts import check_contact_length
from respre_domain.inference.roles import CONTACT, CONTACT_ESM, DOMAIN, DOMHR, STRUCTURE
from respre_domain.methods.fuscore import MIN_DOMAIN_LENGTH
from respre_domain.methods.spec import MethodSpec

#: The structure network classifies a region with few contacts as disordered. FUscore
#: is more accurate on a map with fewer contacts per residue than this.
MIN_CONTACTS_PER_RESIDUE = 0.6

METHODS: dict[Method, MethodSpec] = {
    method: import_module(f"respre_domain.methods.{method}").METHOD for method in Method
}


class Requirements(NamedTuple):
    """What is required to compute a feature, or all the features of a method."""

    #: The roles of the networks, other than a contact network.
    roles: tuple[str, ...] = ()
    #: More roles, if the input has coordinates or neighbour pairs.
    geometry_roles: tuple[str, ...] = ()
    #: A contact map, if the input is more than a bare sequence.
    contacts: bool = False
    #: A search of the template library, if there is one.
    library: bool = False
    #: A contact map, only if the input has no coordinates or neighbour pairs.
    geometry: bool = False


#: By attribute of `ChainFeatures`.
FEATURE_REQUIREMENTS = {
    "target": Requirements(),
    "scheme": Requirements(),
    "esm_size": Requirements(),
    "structure_logits": Requirements((STRUCTURE,), geometry=True),
    "contacts": Requirements(contacts=True),
    "maps": Requirements((DOMAIN,)),
    "conditioned": Requirements((DOMAIN,), geometry=True),
    "geometry_logits": Requirements(geometry_roles=(STRUCTURE,)),
    "hits": Requirements(library=True),
    "templates": Requirements(library=True),
    "hinge_probabilities": Requirements((DOMAIN, DOMHR), library=True),
}


class InferencePlan(NamedTuple):
    """The method and networks for one target."""

    method: Method
    scheme: Scheme
    #: The roles of the networks that determine the domains.
    roles: tuple[str, ...]
    #: Whether there is a contact map, for the method or only as an output.
    with_contacts: bool
    #: The role of the network that predicts that map. None if the input holds it.
    contact_role: str | None
    searches_library: bool

    @property
    def all_roles(self) -> tuple[str, ...]:
        """The roles of all the networks that run."""
        contact_roles = (self.contact_role,) if self.contact_role else ()
        return tuple(dict.fromkeys(self.roles + contact_roles))


def get_requirements(method: Method) -> Requirements:
    """Return the union of the requirements of the features that `method` reads."""
    features = [FEATURE_REQUIREMENTS[name] for name in METHODS[method].feature_names]
    columns = list(zip(*features, strict=True))
    roles = (tuple(dict.fromkeys(sum(column, ()))) for column in columns[:2])
    return Requirements._make([*roles, *map(any, columns[2:])])


def check_options(options: Options) -> None:
    """Raise `InputError` if `options.method` requires a library and has none."""
    needs_library = options.method and "hits" in METHODS[options.method].feature_names
    if needs_library and options.library is None:
        raise InputError(
            f"--method {options.method} needs --library; "
            "`respre-domain library build` makes one"
        )


def make_plan(
    target: Target, options: Options, user_roles: frozenset[str]
) -> InferencePlan:
    """Choose a target's method and networks. No network is loaded.

    Parameters
    ----------
    target : Target
        The chain and its input data.
    options : Options
        The run's options. If `options.method` is None, the input type decides.
    user_roles : frozenset of str
        The roles of the networks that the user passed with `--checkpoint`.

    Returns
    -------
    InferencePlan
        A function of the arguments only.

    Raises
    ------
    InputError
        If the method cannot use this input, or the chain is too long for a map.
    """
    method = options.method or get_default_method(target, options, user_roles)
    _check_input_type(target, method)
    required = get_requirements(method)

    has_geometry = target.structure is not None or target.neighbours is not None
    needs_contacts = required.contacts or (required.geometry and not has_geometry)
    reads_contacts = needs_contacts and target.has_contact_evidence
    with_contacts = reads_contacts or options.contacts
    roles = required.roles + (required.geometry_roles if has_geometry else ())
    contact_role = None
    if with_contacts:
        check_contact_length(len(target.sequence))
        contact_role = _select_contact_role(target, DOMAIN in roles, user_roles)
    if reads_contacts and contact_role:
        roles += (contact_role,)

    searches_library = required.library and options.library is not None
    return InferencePlan(
        method, options.scheme, roles, with_contacts, contact_role, searches_library
    )


def get_default_method(
    target: Target, options: Options, user_roles: frozenset[str]
) -> Method:
    """Return the method for a target's input type. The parameters are `make_plan`'s."""
    if not target.has_contact_evidence:
        return Method.ESM if options.library is None else Method.CONSENSUS
    length = len(target.sequence)
    # Only the structure network is trained to tell a small domain from a peptide.
    has_geometry = target.structure is not None or target.neighbours is not None
    is_short = length < MIN_DOMAIN_LENGTH and not has_geometry
    if is_short or options.preset is Preset.PAPER:
        return Method.FUPRED
    has_sequence = 2 * target.sequence.count("X") <= length
    if target.alignment is not None:
        return Method.CONSENSUS if has_sequence else Method.FUPRED
    is_sparse = _is_sparse_map(target)
    # Only `consensus` can use a user's domain network, or a library with a sparse map.
    # It requires a sequence. From a contact map, it joins no segments further apart
    # than ESM-2's window.
    has_domain_network = DOMAIN in user_roles and STRUCTURE not in user_roles
    needs_consensus = has_domain_network or (is_sparse and options.library is not None)
    if (
        needs_consensus
        and has_sequence
        and (target.contacts is None or length <= WINDOW)
    ):
        return Method.CONSENSUS
    return Method.FUPRED if is_sparse else Method.STRUCTURE


def _is_sparse_map(target: Target) -> bool:
    if target.contacts is None:
        return False
    graph = ResidueGraph.from_contacts(target.sequence, target.contacts)
    return len(graph.pairs) < MIN_CONTACTS_PER_RESIDUE * len(graph)


def _check_input_type(target: Target, method: Method) -> None:
    reads_sequence = METHODS[method].reads_sequence
    if not reads_sequence and not target.has_contact_evidence:
        raise InputError(
            f"is a bare sequence, and --method {method} needs an alignment, a "
            "structure or a contact map; leave --method out, add --database, or say "
            "--fasta-as alignment if the file is one"
        )
    if reads_sequence and not target.has_sequence:
        raise InputError(f"has no known residue, which --method {method} needs")


def _select_contact_role(
    target: Target, loads_esm: bool, user_roles: frozenset[str]
) -> str | None:
    """Prefer the user's network, then the ESM-2 variant if ESM-2 is loaded anyway."""
    sources = (target.structure, target.contacts, target.neighbours)
    if any(source is not None for source in sources):
        return None
    if target.alignment is None:
        return CONTACT_ESM
    if CONTACT in user_roles:
        return CONTACT
    return CONTACT_ESM if loads_esm or CONTACT_ESM in user_roles else CONTACT
