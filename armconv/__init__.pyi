# The public names. Editors and type checkers read this list, and so does __init__.py.

from armconv import graph as graph
from armconv import layers as layers
from armconv import plugins as plugins
from armconv.api.batches import batch as batch
from armconv.api.batching.results import BatchReport as BatchReport
from armconv.api.checking import SupportReport as SupportReport
from armconv.api.checking import check as check
from armconv.api.conversion import ConversionReport as ConversionReport
from armconv.api.conversion import convert as convert
from armconv.api.device_calibration import DeviceCalibrationReport as DeviceCalibrationReport
from armconv.api.device_calibration import device_calibrate as device_calibrate
from armconv.api.devices import DeviceReport as DeviceReport
from armconv.api.devices import InstallReport as InstallReport
from armconv.api.devices import device_info as device_info
from armconv.api.devices import device_install as device_install
from armconv.api.inspection import BlockedInspectionReport as BlockedInspectionReport
from armconv.api.inspection import InspectionReport as InspectionReport
from armconv.api.inspection import inspect as inspect
from armconv.api.networks import load as load
from armconv.api.networks import save as save
from armconv.api.profiling import ProfileReport as ProfileReport
from armconv.api.profiling import profile as profile
from armconv.api.quantization import QuantizationReport as QuantizationReport
from armconv.api.quantization import quantize as quantize
from armconv.api.report.tensors import Binding as Binding
from armconv.api.running import run as run
from armconv.api.sessions.bindings import SessionBinding as SessionBinding
from armconv.api.sessions.session import Session as Session
from armconv.api.starters import StarterReport as StarterReport
from armconv.api.starters import starter as starter
from armconv.api.verification import VerificationReport as VerificationReport
from armconv.api.verification import verify as verify
from armconv.base.errors import ArmconvError as ArmconvError
from armconv.base.errors import Blocker as Blocker
from armconv.base.errors import ConversionError as ConversionError
from armconv.base.errors import DeviceError as DeviceError
from armconv.base.errors import MismatchError as MismatchError
from armconv.base.errors import OutputError as OutputError
from armconv.base.errors import UsageError as UsageError
from armconv.base.errors import ValidationError as ValidationError
from armconv.ir.graph import DataType as DataType
from armconv.ir.graph import Network as Network
from armconv.ir.graph import Quantization as Quantization
from armconv.ir.graph import TensorInfo as TensorInfo

__version__: str
