"""Python objects that stand in the settings, in place of `module:NAME`.

Settings, folders and the protocol hold only an object's name. The object itself goes, pickled, to
the processes that its own program starts: through their standard input, or through Ray.
"""

import base64
import io
import os
import pickle
import sys
import threading
from collections.abc import Collection, Iterator
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

from seedbed_protos.settings import SettingError

# Starts the name of an object that no other process can import. No module can be called this.
PREFIX = "<python>:"
NAMELESS = PREFIX + "make_env"  # what a lambda or a partial is called
_pickling = threading.RLock()  # cloudpickle has one list of the modules that go by value


class Given(str):
    """A name that carries its object. Written to a file or a message, it is the name alone."""

    _imports: Collection[str] = ()

    @classmethod
    def of(cls, name: str, value: Any, imports: Collection[str] = ()) -> "Given":
        """`imports` are modules that the value names only as text."""
        given = cls(name)
        given.value, given._imports = value, imports
        return given

    @classmethod
    def from_pickle(cls, name: str, pickled: str) -> "Given":
        """Only for what this process's parent has sent."""
        given = cls(name)
        given._packed = pickled, set()
        return given

    @cached_property
    def value(self) -> Any:
        search_working_folder()
        return pickle.loads(base64.b64decode(self.pickled))

    @property
    def pickled(self) -> str:
        """The object as it was when this was first read."""
        return self._packed[0]

    @property
    def modules(self) -> set[str]:
        """Those that a process must be able to import, to use the object."""
        return {*self._packed[1], *self._imports}

    @cached_property
    def _packed(self) -> tuple[str, set[str]]:
        try:
            data, modules = _pickled(self.value)
        except Exception as error:
            raise SettingError(
                f"{self} cannot be sent to other processes ({type(error).__name__}: {error}). "
                "Make locks, files and connections inside it, not in a variable that it uses."
            ) from error
        return base64.b64encode(data).decode(), modules

    def __deepcopy__(self, memo: object) -> "Given":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Given.from_pickle, (str(self), self.pickled)


def objects_in(tree: Any) -> Iterator[Given]:
    if isinstance(tree, Given):
        yield tree
    elif isinstance(tree, dict | list | tuple):
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from objects_in(each)


def with_objects(tree: Any, objects: Collection[Given]) -> Any:
    """Puts each object back where JSON has left only its name."""
    if not objects:
        return tree
    if isinstance(tree, dict):  # an environment's own arguments are never objects
        return {k: v if k == "kwargs" else with_objects(v, objects) for k, v in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)(with_objects(each, objects) for each in tree)
    if type(tree) is str:
        return next((given for given in objects if given == tree), tree)
    return tree


def is_missing(name: object) -> bool:
    """Whether it is the name of an object that this process was not given."""
    return type(name) is str and name.startswith(PREFIX)


def search_working_folder() -> None:
    """Lets modules be imported from it, though never in place of an installed one."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def is_importable(module: str) -> bool:
    """Whether a new process with this one's `sys.path` would find the module."""
    package = module.partition(".")[0]
    if package == "__main__" or not package.isidentifier():
        return False
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return any(finder.find_spec(package, None) for finder in finders)


def _pickled(value: Any) -> tuple[bytes, set[str]]:
    """Code goes by name if its module is importable, and otherwise whole."""
    import cloudpickle

    modules: set[str] = set()

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, Given):
                modules.update(part.modules)
            elif isinstance(part, ModuleType):
                note(part.__name__)
            elif isinstance(part, type | FunctionType):
                note(part.__module__)
            return super().reducer_override(part)

    def note(name: str | None) -> None:
        if name in sys.modules and name not in modules and name not in by_value:
            if is_importable(name):
                modules.add(name)
            elif name != "__main__" and hasattr(sys.modules[name], "__file__"):
                cloudpickle.register_pickle_by_value(sys.modules[name])
                by_value.add(name)

    with _pickling:
        callers = cloudpickle.list_registry_pickle_by_value()
        by_value, file = set(callers), io.BytesIO()
        try:
            Pickler(file).dump(value)
        finally:
            for name in by_value - callers:
                cloudpickle.unregister_pickle_by_value(sys.modules[name])
    return file.getvalue(), modules
