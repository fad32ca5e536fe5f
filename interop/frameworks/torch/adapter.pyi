from interop.routing.framework import Framework

ADAPTER: Framework
