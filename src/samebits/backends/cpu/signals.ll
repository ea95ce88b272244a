; Lets Python handle its signals while the main thread is in native code. Part of the pool's module.

; The main thread; the thread whose job the workers have; whether a handler has raised; and what it raised.
@main_thread = global i64 0
@employer = internal global i64 0
@interrupted = global i64 0
@exception = global [3 x ptr] zeroinitializer
; The thread whose launch has run the machine out of memory, or 0.
@starved = global i64 0
@next_look = internal global i64 0

declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Fetch(ptr, ptr, ptr)

; Whether the launch that this seat works for must end. The caller's own seat is 0.
define i1 @must_stop(i64 %seat) nounwind {
entry:
  %main = load i64, ptr @main_thread
  %flag = load atomic i64, ptr @interrupted monotonic, align 8
  %raised = icmp ne i64 %flag, 0
  %starved = load atomic i64, ptr @starved monotonic, align 8
  %calls = icmp eq i64 %seat, 0
  br i1 %calls, label %caller, label %worker
worker:
  %employer = load atomic i64, ptr @employer monotonic, align 8
  %serves_main = icmp eq i64 %employer, %main
  %interrupts = and i1 %raised, %serves_main
  %serves_starved = icmp eq i64 %employer, %starved
  %stops = or i1 %interrupts, %serves_starved
  ret i1 %stops
caller:
  %self = call i64 @this_thread()
  %is_starved = icmp eq i64 %self, %starved
  br i1 %is_starved, label %yes, label %fed
fed:
  %is_main = icmp eq i64 %self, %main
  br i1 %is_main, label %again, label %no
again:
  br i1 %raised, label %yes, label %clock
clock:
  %now = call i64 @now()
  %due = load i64, ptr @next_look
  %is_due = icmp ugt i64 %now, %due
  br i1 %is_due, label %look, label %no
look:
  %later = add i64 %now, $signal_interval
  store i64 %later, ptr @next_look
  %state = call i32 @PyGILState_Ensure()
  %status = call i32 @PyErr_CheckSignals()
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %keep, label %release
keep:
  %value = getelementptr ptr, ptr @exception, i64 1
  %traceback = getelementptr ptr, ptr @exception, i64 2
  call void @PyErr_Fetch(ptr @exception, ptr %value, ptr %traceback)
  store atomic i64 1, ptr @interrupted monotonic, align 8
  br label %release
release:
  call void @PyGILState_Release(i32 %state)
  call i64 @enter_default_float_mode()
  ret i1 %failed
yes:
  ret i1 true
no:
  ret i1 false
}

; The same for a caller. It looks no further unless some launch has been stopped.
define internal i1 @was_stopped() nounwind {
  %flag = load atomic i64, ptr @interrupted monotonic, align 8
  %starved = load atomic i64, ptr @starved monotonic, align 8
  %either = or i64 %flag, %starved
  %raised = icmp ne i64 %either, 0
  br i1 %raised, label %ask, label %no
ask:
  %stops = call i1 @must_stop(i64 0)
  ret i1 %stops
no:
  ret i1 false
}
