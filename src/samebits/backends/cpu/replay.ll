; Replays a script. replay.py describes the instructions and fills in the blanks.

; operation, and four operands
%Instruction = type { i64, i64, i64, i64, i64 }
; task, block, sizes, begin, end
%Chunk = type { ptr, ptr, ptr, i64, i64 }

$prelude

; Gives 0 at the end, -1 after a fault or a signal, and otherwise where to go on once Python has seen to its signals.
define i64 @replay(ptr %code, i64 %first, ptr %words) nounwind {
entry:
  %faults = alloca i64
  store i64 0, ptr %faults
  %deadline = alloca i64
  store i64 0, ptr %deadline
  br label %fetch
fetch:
  %at = phi i64 [%first, %entry], [%following, %next], [%b, %jump]
  %following = add i64 %at, 1
  %address = getelementptr %Instruction, ptr %code, i64 %at
  %instruction = load %Instruction, ptr %address
  %operation = extractvalue %Instruction %instruction, 0
  %a = extractvalue %Instruction %instruction, 1
  %b = extractvalue %Instruction %instruction, 2
  %c = extractvalue %Instruction %instruction, 3
  %d = extractvalue %Instruction %instruction, 4
  %cell = inttoptr i64 %a to ptr
  switch i64 %operation, label %end [
    i64 $LAUNCH, label %launch  i64 $CLEAR, label %clear  i64 $NOTE, label %note  i64 $CHECK, label %check
    i64 $BIND, label %bind  i64 $SET, label %set  i64 $TICK, label %tick  i64 $COUNT, label %count
    i64 $UNLESS, label %unless  i64 $JUMP, label %jump  i64 $LOOP, label %loop ]
next:
  br label %fetch
jump:
  br label %fetch
launch:
  %launcher.at = getelementptr i64, ptr %code, i64 1
  %launcher = load ptr, ptr %launcher.at
  %pool.at = getelementptr i64, ptr %code, i64 2
  %pool = load ptr, ptr %pool.at
  %outcome = call i64 %launcher(ptr %pool, i64 %b, ptr %cell, i64 %c)
  %stopped = icmp slt i64 %outcome, 0
  br i1 %stopped, label %fail, label %note
note:
  %faulted = load i64, ptr %cell
  %earlier = load i64, ptr %faults
  %any = or i64 %earlier, %faulted
  store i64 %any, ptr %faults
  br label %next
clear:
  call void @llvm.memset.p0.i64(ptr %cell, i8 0, i64 %b, i1 false)
  br label %next
check:
  %seen = load i64, ptr %faults
  %clean = icmp eq i64 %seen, 0
  br i1 %clean, label %next, label %fail
bind:
  %word.at = getelementptr i64, ptr %words, i64 %b
  %word = load i64, ptr %word.at, align 1
  %is_array = icmp ne i64 %d, 0
  br i1 %is_array, label %open, label %bound
open:
  %object = inttoptr i64 %word to ptr
  %data.at = getelementptr i8, ptr %object, i64 %d
  %data = load i64, ptr %data.at
  br label %bound
bound:
  %base = phi i64 [%word, %bind], [%data, %open]
  %moved = add i64 %base, %c
  store i64 %moved, ptr %cell
  br label %next
set:
  store i64 %b, ptr %cell
  br label %next
tick:
  %run = load i64, ptr %cell
  %later = add i64 %run, 1
  store i64 %later, ptr %cell
  br label %next
count:
  %left = load i64, ptr %cell
  %fewer = sub i64 %left, 1
  store i64 %fewer, ptr %cell
  %spent = icmp sle i64 %left, 0
  br i1 %spent, label %jump, label %next
unless:
  %flag = load i8, ptr %cell
  %holds = icmp ne i8 %flag, 0
  br i1 %holds, label %next, label %jump
loop:
  %now = call i64 @now()
  %known = load i64, ptr %deadline
  %unset = icmp eq i64 %known, 0
  %fresh = add i64 %now, $slice
  %due = select i1 %unset, i64 %fresh, i64 %known
  store i64 %due, ptr %deadline
  %late = icmp ugt i64 %now, %due
  br i1 %late, label %pause, label %jump
pause:
  ret i64 %b
fail:
  ret i64 -1
end:
  ret i64 0
}

; A task whose units are chunks of other tasks, so that independent launches share the pool.
define void @run_chunks(ptr %block, ptr %chunks, ptr %arena, i64 %begin, i64 %end, i64 %seat) nounwind {
entry:
  br label %each
each:
  %number = phi i64 [%begin, %entry], [%following, %each]
  %address = getelementptr %Chunk, ptr %chunks, i64 %number
  %chunk = load %Chunk, ptr %address
  %task = extractvalue %Chunk %chunk, 0
  %own = extractvalue %Chunk %chunk, 1
  %sizes = extractvalue %Chunk %chunk, 2
  %from = extractvalue %Chunk %chunk, 3
  %to = extractvalue %Chunk %chunk, 4
  call void %task(ptr %own, ptr %sizes, ptr %arena, i64 %from, i64 %to, i64 %seat)
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, %end
  br i1 %more, label %each, label %done
done:
  ret void
}
