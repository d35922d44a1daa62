from .conflicts import conflict as conflict
from .derivatives import Sensitivity as Sensitivity
from .derivatives import sensitivity as sensitivity
from .explanations import k_most_probable as k_most_probable
from .explanations import marginal_map as marginal_map
from .information import Information as Information
from .information import mutual_information as mutual_information
from .interventions import do as do
