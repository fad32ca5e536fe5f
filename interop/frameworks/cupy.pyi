from interop.routing.native import Framework

ADAPTER: Framework
