"""A `qt` module over PySide6 that is as strict as PythonQt, so that code which would fail in Slicer fails here.

A property hides its getter, only writable properties can be assigned, keyword arguments and scoped enums are refused,
lists come back as tuples, a signal's signature must exist, and a slot gets as many arguments as it declares.
"""

import enum
import inspect
import types
from typing import ClassVar

from PySide6 import QtCore, QtGui, QtWidgets

slot_errors = []
"""Exceptions that escaped from slots. Slicer would only log them; the tests fail on them."""


def wrap(value):
    if isinstance(value, QtCore.QObject):
        if "_proxy" not in vars(value):
            value._proxy = Proxy(value)
        return value._proxy
    if isinstance(value, list | tuple):
        return tuple(wrap(item) for item in value)
    return value


def unwrap(value):
    if isinstance(value, Proxy):
        return value._object
    if isinstance(value, list | tuple):
        return [unwrap(item) for item in value]
    return value


def positional(function):
    def call(*arguments, **keywords):
        if keywords:
            raise TypeError(f"PythonQt takes no keyword arguments: {sorted(keywords)}")
        return wrap(function(*map(unwrap, arguments)))

    return call


def slot(function):
    """Call `function` with as many of a signal's arguments as it declares, those with defaults too."""
    count = None
    if inspect.isfunction(function) or inspect.ismethod(function):
        parameters = inspect.signature(function).parameters.values()
        if all(parameter.kind != parameter.VAR_POSITIONAL for parameter in parameters):
            count = sum(parameter.kind == parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)

    def call(*arguments):
        try:
            function(*map(wrap, arguments[:count]))
        except Exception as error:
            slot_errors.append(error)

    return call


class Proxy:
    def __init__(self, qobject):
        vars(self)["_object"] = qobject

    def _property(self, name):
        meta = self._object.metaObject()
        index = meta.indexOfProperty("objectName" if name == "name" else name)
        return meta.property(index) if index >= 0 else None

    def __getattr__(self, name):
        if found := self._property(name):
            return wrap(self._object.property(found.name()))
        member = None if name.startswith("_") else getattr(self._object, name, None)
        if isinstance(member, QtCore.SignalInstance):
            raise AttributeError(f"Connect {name} by its full signature: signals are overloaded.")
        if not callable(member):
            raise AttributeError(f"{type(self._object).__name__} has no attribute named {name!r}")
        return positional(member)

    def __setattr__(self, name, value):
        found = self._property(name)
        if not found or not found.isWritable():
            raise AttributeError(f"{name!r} is not a writable property of {type(self._object).__name__}")
        if not self._object.setProperty(found.name(), unwrap(value)):
            raise TypeError(f"Property {name!r} does not accept {value!r}")

    def connect(self, signature, function):
        declared = signature in getattr(self._object, "foreign_signatures", ())  # with types that PySide6 cannot name
        if not declared and self._object.metaObject().indexOfSignal(signature) < 0:
            raise ValueError(f"{type(self._object).__name__} has no signal {signature}")
        name, _, arguments = signature.rstrip(")").partition("(")
        call = slot(function)
        # PySide6 picks the overload by the receiver's parameters.
        getattr(self._object, name).connect((lambda value: call(value)) if arguments else (lambda: call()))
        return True


class ClassProxy:
    """A class of Qt: its constructor, static functions and flat enums."""

    _made: ClassVar = []

    def __init__(self, cls):
        self._class = cls

    def __call__(self, *arguments, **keywords):
        made = positional(self._class)(*arguments, **keywords)
        self._made.append(made)  # PySide6 would otherwise drop the Python half of a widget
        return made

    def __getattr__(self, name):
        member = getattr(self._class, name)
        if isinstance(member, enum.EnumMeta):
            raise AttributeError(f"Scoped enums such as {name} are not known to work in Slicer.")
        return positional(member) if callable(member) else member


def make_module(replacements):
    """The `qt` module, with `replacements` in place of the classes of the same name."""
    module = types.ModuleType("qt")

    def find(name):
        for source in (types.SimpleNamespace(**replacements), QtCore, QtGui, QtWidgets):
            if name.startswith("Q") and hasattr(source, name):
                return ClassProxy(getattr(source, name))
        raise AttributeError(f"module 'qt' has no attribute {name!r}")

    module.__getattr__ = find
    return module
