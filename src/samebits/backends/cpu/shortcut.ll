; A Python built-in that repeats one launch. shortcut.py describes it.

; the pool's `launch`, the pool, the job, the fault record's bytes, the registers, the probes
%Header = type { ptr, ptr, ptr, i64, i64, i64 }
; source, offset, mask, least, span, target
%Probe = type { i64, i64, i64, i64, i64, i64 }

declare ptr @PyBytes_AsString(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyBool_FromLong(i64)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)

@name = internal constant [7 x i8] c"repeat\00"
; A PyMethodDef, with the flag METH_FASTCALL
@method = global { ptr, ptr, i32, ptr } { ptr @name, ptr @repeat, i32 128, ptr null }

define internal ptr @repeat(ptr %self, ptr %arguments, i64 %given) nounwind {
entry:
  %overflow.at = alloca i32
  %header.at = call ptr @PyBytes_AsString(ptr %self)
  %header = load %Header, ptr %header.at
  %record_bytes = extractvalue %Header %header, 3
  %register_count = extractvalue %Header %header, 4
  %probe_count = extractvalue %Header %header, 5
  %probes = getelementptr %Header, ptr %header.at, i64 1
  %register_bytes = shl i64 %register_count, 3
  %block_bytes = add i64 %record_bytes, %register_bytes
  %block = alloca i8, i64 %block_bytes, align 16
  %past = getelementptr i8, ptr %block, i64 %block_bytes
  %last = getelementptr ptr, ptr %past, i64 -1
  store ptr %arguments, ptr %last
  %registers = getelementptr i8, ptr %block, i64 %record_bytes
  br label %probe
probe:
  %number = phi i64 [0, %entry], [%number.next, %passed]
  %this.at = getelementptr %Probe, ptr %probes, i64 %number
  %this = load %Probe, ptr %this.at
  %source = extractvalue %Probe %this, 0
  %source.at = getelementptr ptr, ptr %registers, i64 %source
  %object = load ptr, ptr %source.at
  %offset = extractvalue %Probe %this, 1
  %is_integer = icmp slt i64 %offset, 0
  br i1 %is_integer, label %convert, label %read
convert:
  %integer = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow.at)
  %overflow = load i32, ptr %overflow.at
  %fits = icmp eq i32 %overflow, 0
  br i1 %fits, label %test, label %unlike
read:
  %field.at = getelementptr i8, ptr %object, i64 %offset
  %field = load i64, ptr %field.at
  br label %test
test:
  %found = phi i64 [%integer, %convert], [%field, %read]
  %mask = extractvalue %Probe %this, 2
  %word = and i64 %found, %mask
  %least = extractvalue %Probe %this, 3
  %excess = sub i64 %word, %least
  %span = extractvalue %Probe %this, 4
  %holds = icmp ule i64 %excess, %span
  br i1 %holds, label %passed, label %unlike
passed:
  %target = extractvalue %Probe %this, 5
  %target.at = getelementptr i64, ptr %registers, i64 %target
  store i64 %word, ptr %target.at
  %number.next = add i64 %number, 1
  %more = icmp ult i64 %number.next, %probe_count
  br i1 %more, label %probe, label %run
unlike:
  %no = call ptr @PyBool_FromLong(i64 0)
  ret ptr %no
run:
  call void @llvm.memset.p0.i64(ptr %block, i8 0, i64 %record_bytes, i1 false)
  %launch = extractvalue %Header %header, 0
  %pool = extractvalue %Header %header, 1
  %job = extractvalue %Header %header, 2
  %thread = call ptr @PyEval_SaveThread()
  %outcome = call i64 %launch(ptr %pool, ptr %job, ptr %block, ptr null)
  call void @PyEval_RestoreThread(ptr %thread)
  %clean = icmp eq i64 %outcome, 0
  br i1 %clean, label %done, label %failed
done:
  %yes = call ptr @PyBool_FromLong(i64 1)
  ret ptr %yes
failed:
  %record = call ptr @PyBytes_FromStringAndSize(ptr %block, i64 %record_bytes)
  ret ptr %record
}
