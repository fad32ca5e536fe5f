// Streams, events and graphs, as one graph of dependencies that is evaluated on demand.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <map>
#include <memory>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "model.h"

namespace sim {
namespace {

struct Node;
using NodePtr = std::shared_ptr<Node>;

struct Node {
  int device;
  Work work;
  std::vector<NodePtr> after;
  bool done = false;
  std::chrono::steady_clock::time_point finished_at = {};
};

// A user object calls its destructor when the last graph or launch that holds it is gone.
using UserObject = std::shared_ptr<void>;

struct Graph {
  NodePtr root = {};
  std::vector<UserObject> objects = {};
};

struct Capture {
  CUstreamCaptureMode mode;
  std::thread::id thread;
  CUgraph graph = {};
  bool spoiled = false;
  bool ended = false;
};

struct Stream {
  int device;
  bool blocking;  // Whether it and the legacy stream wait for each other.
  NodePtr tail = {};
  std::shared_ptr<Capture> capture = {};
  bool began_capture = false;
  NodePtr captured_tail = {};
  unsigned long long id = 0;
};

struct Event {
  int device;
  NodePtr node = {};
  std::shared_ptr<Capture> capture = {};
};

// A destroyed stream's handle goes to the next new stream, as a freed address does. Until then,
// and always for other handles, its use is an error.
auto& streams = *new std::map<uintptr_t, Stream>;
auto& events = *new std::map<uintptr_t, Event>;
auto& graphs = *new std::map<uintptr_t, Graph>;
auto& user_objects = *new std::map<uintptr_t, UserObject>;
auto& abandoned = *new std::vector<NodePtr>;  // The last work of destroyed streams.
auto& spare_stream_handles = *new std::vector<uintptr_t>;
NodePtr* const barriers = new NodePtr[kDevices];  // What all later work on a device follows.
uintptr_t last_handle = 0x1000;
unsigned long long last_stream_id = 0;
CUresult faults[kDevices];
thread_local uintptr_t per_thread_handles[kDevices];
thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

template <typename Handle, typename Table>
void add(Table& table, Handle* handle, typename Table::mapped_type value) {
  table.emplace(last_handle += 16, std::move(value));
  *handle = (Handle)last_handle;
}

template <typename Table>
auto& find(Table& table, const void* handle) {
  auto found = table.find(reinterpret_cast<uintptr_t>(handle));
  if (found == table.end()) tally("stale handle");  // The real driver may crash.
  require(found != table.end(), CUDA_ERROR_INVALID_HANDLE);
  return found->second;
}

template <typename Table>
void erase(Table& table, const void* handle) {
  find(table, handle);
  table.erase(reinterpret_cast<uintptr_t>(handle));
}

Stream& legacy(int device) { return streams.emplace(device, Stream{device, false}).first->second; }
bool is_legacy(const Stream& stream) { return &stream == &legacy(stream.device); }

Stream& resolve(CUstream handle) {
  if (!handle || handle == CU_STREAM_LEGACY) return legacy(current_device());
  if (handle != CU_STREAM_PER_THREAD) return find(streams, handle);
  uintptr_t& own = per_thread_handles[current_device()];
  if (!own) add(streams, &own, {current_device(), true});
  return streams.at(own);
}

[[noreturn]] void spoil(Capture& capture, CUresult error) {
  capture.spoiled = true;
  throw error;
}

// The capture, if any, that makes the legacy stream unusable.
Capture* blocking_capture(int device) {
  for (auto& [handle, stream] : streams) {
    if (stream.device == device && stream.blocking && stream.capture) return stream.capture.get();
  }
  return nullptr;
}

// What the next work on a stream has to follow.
std::vector<NodePtr> predecessors(const Stream& stream) {
  std::vector<NodePtr> nodes{stream.tail, barriers[stream.device]};
  if (stream.blocking) nodes.push_back(legacy(stream.device).tail);
  if (!is_legacy(stream)) return nodes;
  if (Capture* capture = blocking_capture(stream.device)) {
    spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }
  for (auto& [handle, other] : streams) {
    if (other.device == stream.device && other.blocking) nodes.push_back(other.tail);
  }
  return nodes;
}

NodePtr append(Stream& stream, Work work, NodePtr also_after = {}) {
  if (stream.capture) require(!stream.capture->spoiled, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  auto after = stream.capture ? std::vector{stream.captured_tail} : predecessors(stream);
  after.push_back(also_after);
  return (stream.capture ? stream.captured_tail : stream.tail) =
             std::make_shared<Node>(Node{stream.device, std::move(work), std::move(after)});
}

// The unfinished nodes that `root` needs, each after those that it needs itself.
std::vector<NodePtr> unfinished(const NodePtr& root) {
  std::vector<NodePtr> order;
  std::set<Node*> seen;
  std::vector<std::pair<NodePtr, bool>> stack{{root, false}};
  while (!stack.empty()) {
    auto [node, expanded] = stack.back();
    stack.pop_back();
    if (expanded) {
      order.push_back(node);
    } else if (node && !node->done && seen.insert(node.get()).second) {
      stack.emplace_back(node, true);
      for (const NodePtr& before : node->after) stack.emplace_back(before, false);
    }
  }
  return order;
}

void execute(const Node& node) {
  if (!node.work || faults[node.device]) return;
  for (int peer = 0; peer < kDevices; ++peer) {
    if (has_peer_access(node.device, peer)) expose_memory(peer, true);
  }
  if (CUresult fault = node.work()) faults[node.device] = fault;
  for (int peer = 0; peer < kDevices; ++peer) expose_memory(peer, false);
}

void wait_for(const NodePtr& root) {
  if (!root) return;
  for (const NodePtr& node : unfinished(root)) {
    execute(*node);
    *node = {node->device, {}, {}, true, std::chrono::steady_clock::now()};
  }
  require(!faults[root->device], faults[root->device]);
}

void query(const NodePtr& root) {
  for (const NodePtr& node : unfinished(root)) require(!node->work, CUDA_ERROR_NOT_READY);
  wait_for(root);
}

// A node that is finished when the stream is, for the host to wait on or ask about.
NodePtr observe(CUstream handle) {
  Stream& stream = resolve(handle);
  if (stream.capture) spoil(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  refuse_during_capture();
  auto after = is_legacy(stream) ? predecessors(stream) : std::vector{stream.tail};
  return std::make_shared<Node>(Node{stream.device, {}, after});
}

NodePtr observe(CUevent handle) {
  Event& event = find(events, handle);
  if (event.capture) spoil(*event.capture, CUDA_ERROR_CAPTURED_EVENT);
  refuse_during_capture();
  return event.node;
}

// Calls on a whole context spoil every capture in it, whatever their mode.
void refuse_if_any_captures(int device) {
  for (auto& [handle, stream] : streams) {
    if (stream.capture && stream.device == device) {
      spoil(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
  }
}

NodePtr all_work(int device) {
  Node all{device, {}, {}};
  const auto is_done = [](const NodePtr& node) { return node->done; };
  abandoned.erase(std::remove_if(abandoned.begin(), abandoned.end(), is_done), abandoned.end());
  for (const NodePtr& node : abandoned) {
    if (node->device == device) all.after.push_back(node);
  }
  for (auto& [handle, stream] : streams) {
    if (stream.device == device) all.after.push_back(stream.tail);
  }
  return std::make_shared<Node>(all);
}

}  // namespace

int device_of(CUstream stream) { return resolve(stream).device; }
bool is_capturing(CUstream stream) { return bool(resolve(stream).capture); }
void enqueue(CUstream stream, Work work) { append(resolve(stream), std::move(work)); }
void finish(CUstream stream) { wait_for(observe(stream)); }

void finish_device(int device) {
  tally("device-wide wait");
  wait_for(all_work(device));
}

void refuse_during_capture() {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (auto& [handle, stream] : streams) {
    Capture* capture = stream.capture.get();
    if (!capture || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    if (capture->thread == std::this_thread::get_id() ||
        (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == capture->mode)) {
      std::fprintf(stderr, "%s spoils a capture of %s thread\n", current_call(),
                   capture->thread == std::this_thread::get_id() ? "this" : "another");
      spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
  }
}

}  // namespace sim

using namespace sim;

extern "C" {

void cudasim_clear_faults() { std::fill_n(faults, kDevices, CUDA_SUCCESS); }

CUresult cuCtxSynchronize() {
  return SIM_CALL(refuse_if_any_captures(current_device()); finish_device(current_device()));
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent handle) {
  return SIM_CALL({
    Event& event = find(events, handle);
    require(event.device == device_of(context), CUDA_ERROR_INVALID_HANDLE);
    refuse_if_any_captures(event.device);
    event = {event.device, all_work(event.device)};
  });
}

CUresult cuCtxWaitEvent(CUcontext context, CUevent handle) {
  return SIM_CALL({
    const int device = device_of(context);
    const Event& event = find(events, handle);
    if (event.capture) spoil(*event.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    refuse_if_any_captures(device);
    barriers[device] = std::make_shared<Node>(Node{device, {}, {barriers[device], event.node}});
  });
}

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return SIM_CALL({
    Stream stream{current_device(), !(flags & CU_STREAM_NON_BLOCKING)};
    stream.id = ++last_stream_id;
    if (spare_stream_handles.empty()) return add(streams, handle, stream);
    streams.emplace(spare_stream_handles.back(), stream);
    *handle = reinterpret_cast<CUstream>(spare_stream_handles.back());
    spare_stream_handles.pop_back();
  });
}

// Priorities change nothing here.
CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return SIM_CALL(*least = 0; *greatest = -5);
}

CUresult cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int) {
  return cuStreamCreate(handle, flags);
}

CUresult cuStreamGetId(CUstream handle, unsigned long long* id) {
  return SIM_CALL({
    const Stream& stream = resolve(handle);
    if (stream.capture) spoil(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    *id = stream.id;
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  return SIM_CALL({
    const Stream stream = find(streams, handle);
    erase(streams, handle);
    spare_stream_handles.push_back(reinterpret_cast<uintptr_t>(handle));
    if (!stream.tail || stream.tail->done) return;
    abandoned.push_back(stream.tail);
    if (stream.blocking && !blocking_capture(stream.device)) {
      Stream& follower = legacy(stream.device);
      follower.tail = std::make_shared<Node>(Node{stream.device, {}, {follower.tail, stream.tail}});
    }
  });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return SIM_CALL(*context = context_of(device_of(stream)));
}

CUresult cuStreamSynchronize(CUstream stream) { return SIM_CALL(finish(stream)); }
CUresult cuStreamQuery(CUstream stream) { return SIM_CALL(query(observe(stream))); }

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  return SIM_CALL(enqueue(stream, [=] { return function(data), CUDA_SUCCESS; }));
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event_handle, unsigned) {
  return SIM_CALL({
    Stream& stream = resolve(handle);
    Event& event = find(events, event_handle);
    if (event.capture) {
      require(!event.capture->ended);
      if (is_legacy(stream)) spoil(*event.capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
      if (!stream.capture) stream.capture = event.capture;
      if (stream.capture != event.capture) spoil(*event.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    } else if (stream.capture && event.node) {
      spoil(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    }
    append(stream, {}, event.node);
  });
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  return SIM_CALL(add(events, event, {current_device()}));
}

CUresult cuEventRecord(CUevent event_handle, CUstream handle) {
  return SIM_CALL({
    Stream& stream = resolve(handle);
    Event& event = find(events, event_handle);
    require(event.device == stream.device, CUDA_ERROR_INVALID_HANDLE);
    event = {event.device, append(stream, {}), stream.capture};
  });
}

CUresult cuEventDestroy(CUevent event) { return SIM_CALL(erase(events, event)); }
CUresult cuEventQuery(CUevent event) { return SIM_CALL(query(observe(event))); }
CUresult cuEventSynchronize(CUevent event) { return SIM_CALL(wait_for(observe(event))); }

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return SIM_CALL({
    const NodePtr first = observe(start), last = observe(end);
    require(first && last, CUDA_ERROR_INVALID_HANDLE);
    query(first);
    query(last);
    using Milliseconds = std::chrono::duration<float, std::milli>;
    *milliseconds = Milliseconds(last->finished_at - first->finished_at).count();
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return SIM_CALL(std::swap(*mode, thread_mode));
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return SIM_CALL({
    Stream& stream = resolve(handle);
    require(!is_legacy(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE);
    stream.capture = std::make_shared<Capture>(Capture{mode, std::this_thread::get_id()});
    stream.began_capture = true;
    add(graphs, &stream.capture->graph, {});
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return SIM_CALL({
    const Stream& stream = resolve(handle);
    require(!is_legacy(stream) || !blocking_capture(stream.device),
            CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    *status = !stream.capture           ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream.capture->spoiled ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                        : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  });
}

CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                                CUgraph* graph, const CUgraphNode**, const CUgraphEdgeData**,
                                size_t* dependencies) {
  if (CUresult error = cuStreamIsCapturing(handle, status)) return error;
  if (dependencies) *dependencies = 0;
  if (!*status) return CUDA_SUCCESS;
  return SIM_CALL({
    const CUgraph captured = resolve(handle).capture->graph;
    if (graph) *graph = captured;
    if (id) *id = reinterpret_cast<uintptr_t>(captured);  // A graph's handle is never reused.
  });
}

CUresult cuUserObjectCreate(CUuserObject* object, void* data, CUhostFn destroy, unsigned references,
                            unsigned flags) {
  return SIM_CALL(require(references == 1 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
                  add(user_objects, object, UserObject(data, destroy)));
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned references,
                                 unsigned flags) {
  return SIM_CALL({
    require(references == 1 && flags == CU_GRAPH_USER_OBJECT_MOVE);
    find(graphs, graph).objects.push_back(find(user_objects, object));
    erase(user_objects, object);
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return SIM_CALL({
    Stream& origin = resolve(handle);
    require(origin.capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    require(origin.began_capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    const auto capture = origin.capture;
    const NodePtr root = origin.captured_tail;
    const auto members = unfinished(root);
    bool joined = true;
    for (auto& [key, stream] : streams) {
      if (stream.capture != capture) continue;
      for (const NodePtr& node : unfinished(stream.captured_tail)) {
        joined &= !node->work || std::count(members.begin(), members.end(), node);
      }
      stream.capture = nullptr;
      stream.began_capture = false;
      stream.captured_tail = nullptr;
    }
    capture->ended = true;
    find(graphs, capture->graph).root = root;
    if (capture->spoiled || !joined) erase(graphs, capture->graph);
    require(!capture->spoiled, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    require(joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    *graph = capture->graph;
  });
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return SIM_CALL(require(!nodes, CUDA_ERROR_NOT_SUPPORTED);
                  *count = unfinished(find(graphs, graph).root).size());
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return SIM_CALL(add(graphs, executable, find(graphs, graph)));
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return SIM_CALL(enqueue(stream, [graph = find(graphs, executable)] {
    for (const NodePtr& node : unfinished(graph.root)) execute(*node);
    return CUDA_SUCCESS;
  }));
}

CUresult cuGraphDestroy(CUgraph graph) { return SIM_CALL(erase(graphs, graph)); }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return SIM_CALL(erase(graphs, executable)); }

}  // extern "C"
