// The Python module: plans to fill in, their runner for direct calls, and the operators' settings.
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "operators.h"
#include "own_operator.h"

namespace tilewright {
namespace {

// The runner of a direct call. Python has checked that the tensors suit the plan.
py::object call_plan(const std::shared_ptr<Plan>& plan, py::tuple inputs, py::handle /*out*/) {
  HANDLE_TH_ERRORS
  Tensors buffers;
  for (py::handle each : inputs)
    buffers.push_back(each.is_none() ? Tensor() : THPVariable_Unpack(each.ptr()));
  {
    py::gil_scoped_release released;
    run(*plan, buffers);
    if (plan->gradient) record_gradient(plan, buffers, inputs.size());
  }
  if (plan->results.size() == 1) return py::cast(buffers[plan->results[0]]);
  py::tuple results(plan->results.size());
  for (size_t at = 0; at < results.size(); at++) results[at] = py::cast(buffers[plan->results[at]]);
  return results;
  END_HANDLE_TH_ERRORS_PYBIND
}

}  // namespace

PYBIND11_MODULE(tilewright_native, module) {
  py::class_<Counter, std::shared_ptr<Counter>>(module, "Counter", py::module_local())
      .def(py::init([] { return std::make_shared<Counter>(0); }))
      .def_property(
          "value", [](Counter& self) { return self.load(); }, [](Counter& self, int64_t to) { self = to; });

  py::class_<Launch>(module, "Launch", py::module_local())
      .def(py::init<uintptr_t, int64_t, int, int, std::string, std::vector<std::pair<int, int>>>());

  py::class_<Allocation>(module, "Allocation", py::module_local())
      .def(py::init<Sizes, Sizes, at::ScalarType>());

  py::class_<Plan, std::shared_ptr<Plan>>(module, "Plan", py::module_local())
      .def(py::init<>())
      .def_readwrite("name", &Plan::name)
      .def_readwrite("calls", &Plan::calls)
      .def_readwrite("is_taken", &Plan::is_taken)
      .def_readwrite("context", &Plan::context)
      .def_readwrite("allocations", &Plan::allocations)
      .def_readwrite("launches", &Plan::launches)
      .def_readwrite("results", &Plan::results)
      .def_readwrite("written", &Plan::written)
      .def_readwrite("saved", &Plan::saved)
      .def("set_gradient", [](Plan& self, py::object gradient) { self.gradient = share(gradient); })
      .def("set_max_threads", [](Plan& self, uintptr_t address) { self.max_threads = (const int*)address; })
      .def("run", call_plan);

  py::class_<Operator>(module, "Operator", py::module_local())
      .def("set_planner", [](Operator& self, py::object planner) { self.planner = share(planner); })
      .def("set_enabled", [](Operator& self, bool to) { self.is_enabled = to; })
      .def("set_scoped", [](Operator& self, bool to) { self.is_scoped = to; })
      .def("set_min_bytes", [](Operator& self, int64_t cpu,
                               int64_t gpu) { self.min_cpu_bytes = cpu, self.min_gpu_bytes = gpu; })
      .def_readonly("small", &Operator::small)
      .def_readonly("unusual", &Operator::unusual)
      .def_readonly("plain_copies", &Operator::plain_copies)
      .def_readonly("rare", &Operator::rare)
      .def_readonly("changing_floats", &Operator::changing_floats);

  module.def("operators", operators, py::return_value_policy::reference);
  module.def("add_own_kernel", add_own_kernel);
  module.def("set_scope", Scope::set);
  module.def("forget_plans", [] { Cache::get().clear(); });
  module.def("plan_count", [] { return Cache::get().size(); });
}

}  // namespace tilewright
