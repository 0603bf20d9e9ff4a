# shellcheck shell=sh
# Makes plain squeue show why a job waits and when it is likely to start. Source it from a shell
# profile, or copy it to /etc/profile.d. The last column is Slotwise's comment.
SQUEUE_FORMAT2='JobArrayID:16 ,Partition:10 ,Name:12 ,UserName:10 ,StateCompact:3,TimeUsed:11 ,NumNodes:5 ,NodeList:16 ,admin_comment:0'
export SQUEUE_FORMAT2
