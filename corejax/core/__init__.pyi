from .cutting import cut_sections
from .generated import GABBROS, LINEAR, LOG_GROUPS, NOISE, GeneratedHole, generate_hole
from .groups import GroupLog, correlations, expert_profile, group_f1, group_profile, read_expert, resolve_groups
from .labels import read_labels
from .matching import match_labels
from .measurements import Curve, read_measurements
from .profiles import Profile, class_profiles, shares_in_intervals
from .review import places_to_review
from .sections import Section, read_sections
from .trays.generated import generate_trays

__all__ = [
    "Curve",
    "GABBROS",
    "GeneratedHole",
    "GroupLog",
    "LINEAR",
    "LOG_GROUPS",
    "NOISE",
    "Profile",
    "Section",
    "class_profiles",
    "correlations",
    "cut_sections",
    "expert_profile",
    "generate_hole",
    "generate_trays",
    "group_f1",
    "group_profile",
    "match_labels",
    "read_expert",
    "read_labels",
    "places_to_review",
    "read_measurements",
    "read_sections",
    "shares_in_intervals",
    "resolve_groups",
]
