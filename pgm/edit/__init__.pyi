from .arcs import add_arc as add_arc
from .arcs import remove_arc as remove_arc
from .arcs import replace_factor as replace_factor
from .arcs import reverse_arc as reverse_arc
