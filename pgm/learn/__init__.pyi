from .counting import count_parameters as count_parameters
from .fit import Interrupted as Interrupted
from .initialization import initialize as initialize
from .packing import Packing as Packing
