"""The code that all VM clouds share. Each cloud subclasses `provider.VmProvider`."""
